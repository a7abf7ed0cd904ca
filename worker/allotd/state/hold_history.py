"""What earlier holds leave behind: setbacks for work whose hold lapsed, and rests after holds that let little in."""

from msgspec import Struct

from allotd.state.claim import Claim
from allotd.state.usage import DAY
from allotd.state.work import after

_LONGEST_SETBACK = 7 * DAY
_HOSTS_REMEMBERED = 1_000
_MOST_DOUBLINGS = 40
_REST_PER_SECOND_HELD = 2  # for a hold on the whole pool, so such holds have it for a third of the time at most
_MOST_RESTS = 64


class Setback(Struct, array_like=True):
    """What work carries from the holds that lapsed on it."""

    lapses: int
    lapsed_at: float
    barred_until: float
    tried: tuple[str, ...]


class Rest(Struct, array_like=True):
    """Until it is over, work that could use these hosts gets no open-ended hold."""

    until: float
    hosts: tuple[str, ...]
    holder: str  # whose hold it follows


class HoldHistory(Struct, array_like=True):
    setbacks: dict[str, Setback] = {}
    resting_groups: dict[str, float] = {}  # until when each gets only holds that have hosts and a start time


def note_lapse(history: HoldHistory, claim: Claim, now: float) -> None:
    """Lets the group rest for as long as the hold lasted."""
    history.resting_groups = {path: until for path, until in history.resting_groups.items() if until > now}
    history.resting_groups[claim.group] = after(now, now - claim.began)


def note_setback(history: HoldHistory, claim: Claim, now: float) -> None:
    """Bars the work from another hold, twice as long each time."""
    lasted = now - claim.began
    before = history.setbacks.get(claim.id, Setback(0, 0, 0, ()))
    lapses = min(before.lapses + 1, _MOST_DOUBLINGS)
    barred_until = after(now, min(lasted * 2**lapses, _LONGEST_SETBACK))
    tried = (*before.tried, *claim.hosts)[-_HOSTS_REMEMBERED:]
    history.setbacks[claim.id] = Setback(lapses, now, barred_until, tried)


def with_rest_after(rests: list[Rest], claim: Claim, lasted: float, pool_hosts: int, now: float) -> list[Rest]:
    """The rests, once an open-ended hold has ended. Its own follows any that its hosts have yet to take."""
    going_on = [rest for rest in rests if rest.until > now]
    begins = max((rest.until for rest in going_on if not claim.hosts.keys().isdisjoint(rest.hosts)), default=now)
    seconds = _REST_PER_SECOND_HELD * lasted * len(claim.hosts) / pool_hosts
    rest = Rest(after(begins, seconds), tuple(claim.hosts)[:_HOSTS_REMEMBERED], claim.id)
    return [*going_on, rest][-_MOST_RESTS:]
