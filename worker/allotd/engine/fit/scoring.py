"""A strategy's weights, and the tables with which kernels/fit/score.py applies them."""

import numpy as np

from allotd.engine.fit.mix_tables import scarcity_costs, write_stranding
from allotd.kernels.fit import score
from allotd.kernels.fit.recency import new_recency
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import Ints
from allotd.state.policy import Policy
from allotd.state.pool import Pool

# The costs that the kernel applies.
LOAD_COSTS = ("leftover", "load", "free_gpus", "stranded", "scarcity")
PRESETS = {"pack": {"leftover": 1000, "free_gpus": 9000, "stranded": 1000, "scarcity": 1000}, "spread": {"load": 1000}}


def weights_of(policy: Policy, strategy: str) -> dict[str, int]:
    """Work that names another strategy than the pool's gets that one's load costs, unchanged."""
    own = strategy == policy.strategy
    return PRESETS[strategy] | {name: weight for name, weight in policy.weights if own or name not in LOAD_COSTS}


def typical_host(pool: Pool) -> dict[str, int]:
    """The mean capacity of the hosts that have each resource, to four bits, so that it seldom changes."""
    means = {name: total // pool.hosts.listing[name] for name, total in pool.hosts.totals.items()}
    return {name: mean >> (cut := max(mean.bit_length() - 4, 0)) << cut for name, mean in means.items()}


class Scorer:
    """Good for one policy, one typical host, one epoch of the mix and one layout of the room."""

    def __init__(self, pool: Pool, strategy: str, scarcity: Ints) -> None:
        room = pool.room
        self.weights = weights_of(pool.policy, strategy)
        slots, width = room.rows.shape
        self.scoring: Ints = np.zeros(score.UNITS + 2 * width, np.int64)
        for name, index in (("leftover", score.LEFTOVER), ("load", score.LOAD), ("free_gpus", score.FREE_GPUS)):
            self.scoring[index] = self.weights.get(name, 0)
        typical = typical_host(pool)
        for name, amount in typical.items():
            shift, index = max(amount.bit_length() - 20, 0), score.UNITS + 2 * room.columns[name]
            self.scoring[index : index + 2] = shift, (score.WHOLE << 16) // (amount >> shift)
        write_stranding(self.scoring, pool.mix.known, typical, self.weights.get("stranded", 0))
        costs = scarcity_costs(pool.mix.known, scarcity, self.weights.get("scarcity", 0), slots)
        standing, recency = np.zeros(slots, np.int64), new_recency(room.rows)
        self.tables = Tables(
            room.rows, room.capacity, room.devices, room.cells, room.log, self.scoring, costs, standing, recency
        )
