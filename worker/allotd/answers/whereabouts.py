"""Where to look for some work in Kafka. Times are on the pool's clock, as those of events are."""

from msgspec import Struct

Span = tuple[float, float]  # from and to. One from 0 stands for a part of the work's life that the pool cannot place.


class Whereabouts(Struct):
    # In order, the times at which it arrived, started, stopped, ended, and was last told why it waits.
    spans: list[Span]
    sent: Span | None = None  # about when its submissions were written
    now: float = 0.0

    @property
    def is_exact(self) -> bool:
        return all(start > 0 for start, _ in self.spans)
