"""How many hosts a pool can lose, and which hosts it should gain.

A loss is *survived* if every task that it displaces can be placed at once on the hosts that are left, with all other
tasks staying where they are, and if no unused guarantee then lacks more room than it did. Displaced tasks may use
spares, and of quotas only those count that decide where a task may go: kept room, ceilings on a label, and the
ceilings of work that shuts others out.
Losing more hosts can help (an affinity group that is lost whole may start anywhere), so a bound of k must hold for
every loss of k hosts or fewer.

Start at `survival.py`. It has an upper bound from `fatal_loss.py` and a lower one from `proof.py`, and
`enumeration.py` closes the gap. `growth.py` answers the other question, which hosts to add.
"""
