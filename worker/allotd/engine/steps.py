"""What everything that a round does costs, in steps. A step is about the time of one plain placement.

A count must follow from the pool and the round alone, never from what happens to be cached, or a replay would stop at
another point.
"""

from typing import NamedTuple

ROUND_STEPS = 20_000  # for each stage of a round, so that none is starved
_NEVER = 1 << 62


class Price(NamedTuple):
    fixed: int = 0
    per: int = _NEVER  # it costs one step more for every so many items

    def of(self, items: int = 0) -> int:
        return self.fixed + items // self.per


# The comment after a price says what its items are.

# Reading messages
EVENT = Price(per=1)  # events
HEARTBEAT = Price(1)
TASK = Price(1, per=1_024)  # bytes of its `meta`, or of its entry in a host's list
RESULT = Price(per=1_024)  # bytes
DEPENDENCIES = Price(per=4)  # ids
JOB = Price(25, per=1)  # tasks. It pays for its first search as it is read, so that each that is read has its turn.
JOB_META = Price(per=1_024)  # bytes, for all of its tasks
RESIZE = Price(1, per=1)  # steps for the tasks that come or go
UPDATE = Price(per=1)  # tasks and jobs
QUOTA = Price(per=1)  # subgroups
HOST = Price(3, per=1)  # tasks that run there

# Trying a task. The first of its kind in a round pays for a look at the hosts, and so does each that has rules.
RULE = Price(2)
SKIM_HOSTS = Price(per=10_000)  # hosts, for amounts alone
SCAN_HOSTS = Price(per=2_000)  # hosts, when a filter must be made, or devices and cells scored
RETRY_GANG = Price(per=1)  # tasks
SEARCH = Price(per=1)  # the steps that it reports
JUDGE_HOSTS = Price(3, per=500)  # hosts, in one NumPy pass

# Starting, resuming and answering
LIST_JOB = Price(per=20)  # tasks
RESUME = Price(1)
MEND_JOB = Price(per=4)  # tasks
ANNOUNCE_LINES = Price(per=1)  # lines
ANNOUNCE_FRONT = Price(100)  # of a group that has more waiting than is announced

# Guarantees
KEEP_ROOM = Price(20, per=200)  # hosts, for each choice
SHARE_KEPT_ROOM = Price(2)  # for each owner that shares a choice with others
BEGIN_PASS = Price(1, per=4)  # the steps of keeping room

# Holds
FORECAST = Price(5, per=100)  # running tasks and hosts
SWEEP = Price(per=1_000)  # running tasks

# Moving and evicting
LIFT = Price(per=1)  # tasks
FIND_HOSTS_TO_CLEAR = Price(3, per=100)  # hosts with tasks that may move, for each kind of task
FIND_CANDIDATES = Price(5, per=1_000)  # running tasks
QUEUE_HOSTS = Price(10, per=200)  # running tasks, and five for each host
VICTIMS_ON_HOST = Price(1, per=2)  # tasks there
ORDER_VICTIMS = Price(5, per=500)  # running tasks
LIST_VICTIMS = Price(per=2)  # victims
ADD_UP_VICTIMS = Price(5, per=200)  # victims
LOOK_AFTER_LIFTING = Price(1)
