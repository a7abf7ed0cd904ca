"""The ids that ended most recently, which cannot be used again."""

from collections import deque

from allotd.messages import limits


class EndedIds:
    def __init__(self) -> None:
        self.order: deque[str] = deque()
        self.counts: dict[str, int] = {}  # a job's index that is added again ends more than once

    def add(self, id: str) -> None:
        counts = self.counts
        counts[id] = counts.get(id, 0) + 1
        self.order.append(id)
        if len(self.order) > limits.ENDED_IDS:
            oldest = self.order.popleft()
            if left := counts.pop(oldest) - 1:
                counts[oldest] = left
