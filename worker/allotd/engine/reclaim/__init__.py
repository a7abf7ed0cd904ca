"""Makes room for a newcomer, which is waiting work that found none, by evicting or moving other tasks.

Start at `preemption.py`. It asks `entitlement.py` who may be evicted, and `for_task.py` or `for_gang.py` in what order
to try them. `planner.py` lifts them, which is to take them off their hosts on trial, until the newcomer fits.
"""
