"""What the pool has learnt about the requests that it gets. `pack` scores hosts against this."""

from allotd.state.shapes import Shape


class Mix:
    def __init__(self) -> None:
        self.epoch = 0  # goes up whenever what the score reads has changed

    def observe(self, shape: Shape) -> None:
        """Count one submitted task."""

    def dump(self) -> bytes:
        return b""

    def load(self, stored: bytes) -> None:
        pass
