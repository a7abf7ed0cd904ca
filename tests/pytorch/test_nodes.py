"""The manual's recipe for several nodes, with real PyTorch and Lightning on CPUs. `make pytorch` runs it."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.agent.conftest import pool  # noqa: F401
from tests.docs.slurm_page import block, two_hosts

WITH_TORCHRUN, WITH_LIGHTNING = block("Several nodes").splitlines()
LINES = {
    "torchrun": WITH_TORCHRUN,
    "lightning": WITH_LIGHTNING,
    "both": WITH_LIGHTNING.replace("python fit.py", "torchrun fit.py"),
}


@pytest.fixture(scope="module")
def team(pool, tmp_path_factory):  # noqa: F811
    here = tmp_path_factory.mktemp("project")
    shutil.copy(Path(__file__).with_name("ddp.py"), here)
    model = Path(__file__).with_name("fit.py").read_text()
    fitting = f"import os\nfrom lightning import Trainer\n{block('Several nodes', 'python')}trainer.fit(Model())\n"
    (here / "fit.py").write_text(model + fitting)
    with two_hosts(pool, here, os.environ["ALLOTD_TEST_TORCH"]) as opened:
        yield opened


@pytest.mark.parametrize("name", LINES)
def test_four_ranks_on_two_nodes_average_their_gradients(team, name):
    printed = team.shell(LINES[name], seconds=600)
    told = re.findall(r"\[rank/(\d)\] .*?rank (\d) of 4 has 1\.5", printed)
    assert sorted(told) == [("0", "0"), ("0", "1"), ("1", "2"), ("1", "3")], printed
