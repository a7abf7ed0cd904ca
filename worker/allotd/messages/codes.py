"""The closed sets of names that messages and events use."""

from typing import Literal

Topic = Literal["tasks", "quotas", "hosts"]
HostState = Literal["ready", "provisioning", "cordoned", "draining", "down"]
Strategy = Literal["pack", "spread", "cheapest"]
Restart = Literal["task", "job"]
RuleKind = Literal["affinity", "diversity", "quorum", "exclusivity", "balance"]
RULES_WITH_MAX = ("diversity", "balance")
WorkState = Literal["waiting", "running", "ended"]

# In order of precedence: the first that applies is the reason.
WaitReason = Literal[
    "DEPENDENCY",
    "ARRAY_LIMIT",
    "BACKOFF",
    "NO_QUOTA",
    "QUOTA_TOO_SMALL",
    "NO_MATCHING_HOST",
    "NO_HOST_LARGE_ENOUGH",
    "QUOTA_EXCEEDED",
    "INSUFFICIENT_RESOURCES",
    "RULES_UNSATISFIED",
    "HELD_FOR_OTHERS",
    "SEARCH_LIMIT",
]
EvictReason = Literal["PREEMPTED", "RECLAIMED", "HOST_LOST", "HOST_DRAINING", "JOB_RESTART", "FAILED", "TIME_LIMIT"]
FailReason = WaitReason | EvictReason | Literal["DEPENDENCY_FAILED", "INTERNAL_ERROR"]
ReleaseReason = Literal["FINISHED", "CANCELLED", "RESIZED"]
UnwantedReason = Literal["IDLE", "SURPLUS", "UNAVAILABLE", "BOOT_TIMEOUT", "LOST", "REMOVED", "UNUSABLE", "LATE"]
RejectReason = Literal[
    "MALFORMED",
    "INVALID",
    "TOO_LARGE",
    "DUPLICATE_ID",
    "UNKNOWN_ID",
    "QUEUE_FULL",
    "WRONG_TOPIC",
    "FORBIDDEN",
    "STALE_ATTEMPT",
    "INTERNAL_ERROR",
]
