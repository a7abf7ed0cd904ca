"""A pool's policy."""

from msgspec import Struct, structs

from allotd.messages.codes import Strategy
from allotd.messages.commands import Amounts, SetPolicy


class Policy(Struct, frozen=True):
    strategy: Strategy = "pack"
    weights: Amounts = ()  # thousandths; these override the strategy's own
    spares: int = 0
    hold_after: float = 600.0
    max_waiting: int = 1_000_000
    half_life: float = 7 * 86_400.0
    move_gap: float = 30.0

    def updated(self, change: SetPolicy) -> "Policy":
        return structs.replace(self, **{k: v for k, v in structs.asdict(change).items() if v is not None})
