"""Every message type at random, with every promise checked after each round. `ordeal` has the checks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engine.ordeal import Ordeal
from tests.seeds import seeds

_FINGERPRINT = """
import hashlib
from tests.engine.ordeal import Ordeal
events = [Ordeal(seed, hosts=5, steps=10).run(20).events for seed in range(3)]
print(hashlib.sha256(repr(events).encode()).hexdigest())
"""


@pytest.mark.parametrize("seed", seeds(16, 21, 61, 133))
def test_a_small_pool(seed):
    Ordeal(seed, hosts=2 + seed % 5).run(40)


@pytest.mark.parametrize("seed", seeds(3, 10, 123))
def test_hosts_that_turn_tasks_away(seed):
    ordeal = Ordeal(seed, hosts=3 + seed % 4)
    ordeal.traffic.on.add("unsuited")
    ordeal.run(40)


@pytest.mark.parametrize("seed", seeds(8, 22, 51, 57, 66, 132, 155, 165, 166))
def test_rounds_that_run_out_of_steps(seed):
    Ordeal(seed, hosts=2 + seed % 5, steps=(1, 3, 10, 30)[seed % 4]).run(40)


@pytest.mark.parametrize("seed", seeds(2, 27, 61, 129))
def test_a_pool_too_large_for_brute_force(seed):
    Ordeal(seed, hosts=12 + 13 * seed % 60, steps=(None, 60)[seed % 2]).run(20)


def test_the_order_of_sets_reaches_no_event():
    def fingerprint(hash_seed):
        environment, root = os.environ | {"PYTHONHASHSEED": hash_seed}, Path(__file__).parents[2]
        return subprocess.check_output([sys.executable, "-c", _FINGERPRINT], env=environment, cwd=root)

    assert fingerprint("1") == fingerprint("2")
