"""The seeds of the random tests. ALLOTD_TEST_SEEDS=5000 runs that many, and 17:18 only the seed 17."""

import os


def seeds(usual, *rare):
    """`rare` seeds meet cases that the usual ones miss."""
    asked = os.environ.get("ALLOTD_TEST_SEEDS")
    return range(*map(int, asked.split(":"))) if asked else [*range(usual), *rare]
