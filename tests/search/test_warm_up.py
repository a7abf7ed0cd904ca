import subprocess
import sys

# Every kernel that Python calls by name in the engine or the state, whether directly or through `bound`.
_LIST_COLD_KERNELS = """
import re, sys
from pathlib import Path
from allotd.engine.engine import warm_up

warm_up()
cold = set()
for name, module in list(sys.modules.items()):
    if name.startswith(("allotd.engine.", "allotd.state.")):
        source = Path(module.__file__).read_text()
        for called in re.findall(r"bound\\(\\s*([\\w.]+)", source) + re.findall(r"([\\w.]+)\\(", source):
            first, *rest = called.split(".")
            found = vars(module).get(first)
            for attribute in rest:
                found = getattr(found, attribute, None) if type(found) is type(sys) else None
            if getattr(found, "signatures", True) == []:
                cold.add(f"{found.__module__}.{found.__name__}")
print(sorted(cold))
"""


def test_warming_up_leaves_no_kernel_for_a_round_to_compile():
    assert subprocess.check_output([sys.executable, "-c", _LIST_COLD_KERNELS], text=True) == "[]\n"
