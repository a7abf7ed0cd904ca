"""What everything that a round does costs, in steps. A step is about the time of one plain placement.

A count must follow from the pool and the round alone, never from what happens to be cached, or a replay would stop at
another point.
"""

from typing import NamedTuple

from allotd.messages import limits

ROUND_STEPS = 20_000  # for each stage of a round, so that none is starved
TENANTS_PART = 4  # a tenant's tries that come to nothing may take one part in so many of a stage's steps
CATCHING_UP_PART = 10  # a pool with tenants reads one part in so many of a round's messages even while it catches up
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
REPORT = Price(1)
TASK = Price(1, per=1_024)  # bytes of its `meta`, or of its entry in a host's list: for one that is not tried
RESULT = Price(per=1_024)  # bytes
DEPENDENCIES = Price(per=4)  # ids
JOB = Price(25, per=1)  # tasks. It pays for its first search as it is read, so that each that is read has its turn.
RESIZE = Price(1, per=1)  # steps for the tasks that come or go
UPDATE = Price(per=1)  # tasks and jobs
QUOTA = Price(per=1)  # subgroups
HOST = Price(3, per=1)  # tasks that run there

# Trying a task. The first of its kind in a round pays for a look at the hosts, and so does each that has rules.
TRY = Price(1)
JOIN_LINE = Price(1)  # in place of a try
META = Price(per=1_024)  # bytes
RULE = Price(2)
SKIM_HOSTS = Price(per=10_000)  # hosts, for amounts alone
SCAN_HOSTS = Price(per=2_000)  # hosts, when a filter must be made, or devices and cells scored
RETRY_GANG = Price(per=1)  # tasks
SEARCH = Price(per=1)  # the steps that it reports
JUDGE_HOSTS = Price(3, per=500)  # hosts, in one NumPy pass

# Starting, resuming and answering
LIST_JOB = Price(per=20)  # tasks
RESUME = Price(1)
BEGIN = Price(1, per=2)  # attempts on one host that have not begun
JUDGE_FAILURES = Price(5, per=2_000)  # tasks, and a hundred for each host on which they fail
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

# Renting
TEMPLATE = Price(1, per=5)  # templates
RANK_LINES = Price(5, per=500)  # lines
LOOK_AT_LINE = Price(2, per=250)  # templates
FILL_BINS = Price(1, per=500)  # hosts, for each kind of task
RENT = Price(2, per=1_024)  # bytes of the template's `meta`
BOOK = Price(per=2)  # tasks
OFFER_HOSTS = Price(10, per=200)  # hosts in the pool, for a try that finds no room while some are set aside
SUPPOSE_HOST = Price(10, per=1_000)  # hosts in the pool
BOOK_BY_SEARCH = Price(10, per=500)  # hosts. The search's own steps come on top.

# Trying every loss of hosts, for `allotd capacity`
PRESORT_LOSS = Price(5)  # settling one by counting, or finding that it needs a search
TRY_LOSS = Price(100, per=100)  # hosts in the pool. The search's own steps come on top.
LOSE_HOSTS = Price(per=1)  # hosts that are lost

# Searching for several places at once. Its many small costs are counted in looks, each about one check of one host.
LOOKS_PER_STEP = 1_000


class Looks(NamedTuple):
    fixed: int = 0
    each: float = 0  # for every item. A fraction is a power of two, so that no machine rounds it differently.


LOOK = Looks(each=1)  # looks that a kernel has counted, or entries that are read from a table
CALL = Looks(1_000)  # of a kernel or the finder, whose own work is small or is counted apart

# In Python, one at a time
GO_THROUGH = Looks(each=40)  # tasks, kinds of task, or moves
COMPARE_KINDS = Looks(each=300)  # kinds of task
CHOOSE_SEATS = Looks(each=200)  # tasks
OCCUPY = Looks(each=600)  # tasks, which are vacated again
LOAD_RULE = Looks(200, each=1)  # domains that have members

# On arrays, whose items are hosts
FIND_DOMAIN = Looks(1_000, each=1 / 8)  # comparing one label
SKIM = Looks(1_000, each=1 / 4)  # a pass that does next to nothing for most hosts
KERNEL_PASS = Looks(1_000, each=1)
NUMPY_PASS = Looks(2_000, each=1)
SEVERAL_PASSES = Looks(3_000, each=1)  # such as it takes to judge the hosts by one rule
ASK_PLUGINS = Looks(5_000, each=2)
SORT_HOSTS = Looks(3_000, each=15)
COPY_HOSTS = Looks(10_000, each=10)
MODEL = Looks(20_000, each=100)  # what the search that tries every placement needs to know of each host
MODEL_COLUMN = Looks(8_000, each=15)  # the same, for each kind of task and each hard rule


def dearest_try(hosts: int) -> int:
    """The most that trying one task can cost."""
    return TRY.of() + META.of(limits.META_BYTES) + limits.RULES * RULE.of() + SCAN_HOSTS.of(hosts)
