"""What producers, operators and executors import: the client, its errors, and the messages and events."""

import importlib
from typing import TYPE_CHECKING

from allotd.client.errors import EventsGoneError, NotPlacedError, RejectedError
from allotd.connection import CannotRunError, Connection
from allotd.messages import events
from allotd.messages.wire import (
    Array,
    Cell,
    Condition,
    HostRemove,
    HostSet,
    HostStopped,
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

# The clients load when they are first named, since a command that only asks a question needs none of them.
_MODULES = {"Client": "client", "Submission": "submission", "SyncClient": "sync", "SyncSubmission": "sync"}

if TYPE_CHECKING:
    from allotd.client.client import Client
    from allotd.client.submission import Submission
    from allotd.client.sync import SyncClient, SyncSubmission
else:

    def __getattr__(name: str) -> type:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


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
    "HostStopped",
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
