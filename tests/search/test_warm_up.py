import subprocess
import sys

_LIST_COLD_KERNELS = """
from allotd.engine.engine import warm_up
from allotd.kernels.fit import best, rules, scan
from allotd.kernels.search import refit
from allotd.kernels import forecast, kept, reserved, rows, running, streak
from allotd.kernels.search import exhaustive as search_all
from allotd.kernels.search import fill as search_fill
from allotd.kernels.search import room as search_room

warm_up()
kernels = [refit.fill, refit.repair, search_all.try_all, search_fill.fill]
kernels += [search_room.open_hosts, scan.add_scores, search_room.how_many]
kernels += [rows.charge, best.best_host, rules.load, rules.judge_domains, rules.rules_cost, search_room.count_down]
kernels += [streak.place_in_turn, rows.charge_seat, rows.has_in_all]
kernels += [kept.take_stock, kept.grade, kept.take, running.write_rows, forecast.sweep, reserved.has_room_for]
kernels += [reserved.add_kept, reserved.add_held, reserved.find_left, reserved.mark_short, reserved.has_what_is_needed]
print([kernel.__name__ for kernel in kernels if not kernel.signatures])
"""


def test_warming_up_leaves_no_kernel_for_a_round_to_compile():
    assert subprocess.check_output([sys.executable, "-c", _LIST_COLD_KERNELS], text=True) == "[]\n"
