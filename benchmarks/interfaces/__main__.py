"""Prints the table of interfaces as Markdown: python -m benchmarks.interfaces [WORD]..."""

import argparse
import sys

from benchmarks.interfaces import LARGE, in_words, timings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("words", nargs="*", metavar="WORD", help="only the rows that have one of these in their names")
parser.add_argument("--size", type=int, default=LARGE, help="the large pool's live tasks, and its ended ones")
parser.add_argument("--brokers", help="absent, a broker is started")
parser.add_argument("--keep", metavar="SEED", help="leave the pools on the brokers, or use those that were left")
parser.add_argument("--cpu", action="store_true", help="processor time, for a machine that is not quiet")
options = parser.parse_args()

print("| | Small pool | Large pool | Ratio |\n|---|---|---|---|")
all_hold = True
for timing in timings(options.brokers, options.size, options.words, options.keep, options.cpu):
    figure = timing.as_figure()
    ratio = f"{figure.value:.1f}{'' if figure.holds else ' MISSED'}"
    print(f"| {timing.name} | {in_words(timing.small)} | {in_words(timing.large)} | {ratio} |", flush=True)
    all_hold &= figure.holds
sys.exit(0 if all_hold else 1)
