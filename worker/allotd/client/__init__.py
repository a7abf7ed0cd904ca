"""What producers, operators and executors import: the client, its errors, and the messages and events."""

from allotd.client.client import Client
from allotd.client.errors import EventsGoneError, NotPlacedError, RejectedError
from allotd.client.submission import Submission
from allotd.client.sync import SyncClient, SyncSubmission
from allotd.connection import CannotRunError, Connection
from allotd.messages import events
from allotd.messages.wire import (
    Array,
    Cell,
    Condition,
    HostRemove,
    HostSet,
    HostUnavailable,
    HostUpdate,
    JobResize,
    JobSubmit,
    JobUpdate,
    Part,
    PolicySet,
    QuotaDelete,
    QuotaSet,
    Rule,
    TaskAdopt,
    TaskSubmit,
    TaskUpdate,
    TemplateDelete,
    TemplateSet,
    TenantDelete,
    TenantSet,
    Using,
)

__all__ = [
    "Array",
    "CannotRunError",
    "Cell",
    "Client",
    "Condition",
    "Connection",
    "EventsGoneError",
    "HostRemove",
    "HostSet",
    "HostUnavailable",
    "HostUpdate",
    "JobResize",
    "JobSubmit",
    "JobUpdate",
    "NotPlacedError",
    "Part",
    "PolicySet",
    "QuotaDelete",
    "QuotaSet",
    "RejectedError",
    "Rule",
    "Submission",
    "SyncClient",
    "SyncSubmission",
    "TaskAdopt",
    "TaskSubmit",
    "TaskUpdate",
    "TemplateDelete",
    "TemplateSet",
    "TenantDelete",
    "TenantSet",
    "Using",
    "events",
]
