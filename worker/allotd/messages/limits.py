"""Every size, count and depth that allotd bounds. docs/limits.md lists them for users."""

# One message
MESSAGE_BYTES = 1 << 20
NESTING = 64  # of `meta`, `result` or `nonce`
ID_BYTES = 253
NAME_BYTES = 253  # groups, labels, label values, taints, and the names of rules, resources and a job's parts
JOB_TASK_ID_BYTES = 513  # <job>/<name>/<index>
TEMPLATE_ID_BYTES = 200  # its hosts' ids are longer
TENANT_ID_BYTES = 63
PREFIX_BYTES = TENANT_ID_BYTES + 1  # by which the ids of a tenant's work are longer on the pool's topics
QUANTITY_CHARACTERS = 64
GROUP_DEPTH = 8
META_BYTES = 16 << 10
PATH_BYTES = 4_096
RESULT_BYTES = 16 << 10
NONCE_BYTES = 1 << 10
SECONDS = 10**10
GRACE_SECONDS = 3_600
TENANT_GRACE_SECONDS = 300.0  # unless a quota gives another
AFTER = 1_000  # ids in `after`, and in `after_any`
PRIORITY = 2**31 - 1  # either sign; tiers, attempts and `max_waiting` too

# Amounts, in stored units: bytes, or thousandths. A host's is counted after overcommit.
AMOUNT = 2**50
QUOTA_AMOUNT = 2**62
WEIGHT = 1_000  # the multiplier of one cost
COSTS = 64  # names in `weights`
QUOTA_WEIGHT = 1_000_000
COST = 1_000_000_000
OVERCOMMIT = 1_000

# One host
LABELS = 256
TAINTS = 64
GPUS = 64
NUMA_CELLS = 32
PORT_RANGES = 256

# One request
RESOURCES = 32
MATCHES = 64  # labels in `require`, and in `prefer`
MATCH_VALUES = 1_000
RULES = 16
PORTS = 1_024

# One job
JOB_PARTS = 1_000
JOB_TASKS = 20_000
JOB_BYTES = 32 << 20  # what its tasks' events carry, all together

# Arrays
ARRAY_TASKS = 1_000_000
INCOMPLETE_ARRAYS = 1_000  # for each tenant, and for the pool's own work: those whose tasks have not all arrived

# One pool
HOSTS = 1_000_000
RESOURCE_NAMES = 64
LABEL_NAMES = 1_024
TAINT_NAMES = 1_024
TEMPLATES = 2_000
UNSTOPPED_HOSTS = 100_000  # that are remembered, for a provisioner that was away
STOPPED_HOSTS = 10_000  # that are remembered, in case one registers after all
TENANTS = 10_000
TENANT_SUBGROUPS = 10_000  # at one time; each takes as much memory as several tasks
QUOTAS = 100_000
LABELLED_KEYS = 64  # different keys such as `gpu[model=h100]`, in all of its quotas
POOL_AMOUNT = 2**62  # of one resource, on all of its hosts together
ENDED_IDS = 1_000_000
IDLE_GROUPS = 20_000  # with no work, whose use is still remembered
RECENT_MISHAPS = 10_000
USAGE_DAYS = 366
USAGE_GROUPS = 2_000  # listed for one day
WAITING_BYTES = 1 << 30

# A workload file
LINE_BYTES = 16 << 20  # a `state` line is longer than any message
STATE_PART_BYTES = 64 << 20  # uncompressed
