"""What to do when the API server does not create an attempt's pod."""

import time

from allotd.agent.errors import CannotLaunchError, HostFaultError
from allotd.kubernetes.api import CONFLICT, FORBIDDEN, NOT_FOUND, Api, ApiError, Backoff

# A server that has just started forbids everything, and a new namespace has no service account at first.
_SETTLING_SECONDS = 10
_NOT_SET_UP = ("error looking up service account", "because it is being terminated")


def lacks_namespace_or_rights(error: ApiError) -> bool:
    is_unauthorized = error.code == FORBIDDEN and " cannot " in str(error) and " resource " in str(error)
    return is_unauthorized or error.code == NOT_FOUND


class Refusals:
    """Those of one attempt."""

    def __init__(self, api: Api, namespace: str) -> None:
        self.latest: ApiError | None = None
        self._api = api
        self._namespace = namespace
        self._backoff = Backoff()
        self._refused_since: float | None = None

    async def wait_out(self, error: ApiError) -> None:
        """Return when it is time to try again. Raises CannotLaunchError or HostFaultError if that is of no use."""
        self.latest = error
        is_over_quota = error.code == FORBIDDEN and "exceeded quota" in str(error)
        is_not_set_up = lacks_namespace_or_rights(error) or any(words in str(error) for words in _NOT_SET_UP)
        if error.may_pass or error.code == CONFLICT or is_over_quota:
            self._api.warn("create a pod", error)
        elif not is_not_set_up:
            raise CannotLaunchError(f"the cluster refused its pod: {error}")
        elif self._has_settled():
            # What the pool holds against a host for a tenant's failures, it holds only for that tenant's work.
            raise HostFaultError(f"an operator must set up the namespace {self._namespace} for allotd: {error}")
        await self._backoff.pause()

    def _has_settled(self) -> bool:
        self._refused_since = self._refused_since or time.monotonic()
        return time.monotonic() > self._refused_since + _SETTLING_SECONDS
