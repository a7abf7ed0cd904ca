"""What a round has read, from the queue to the journal and back."""

import random

import pytest

from allotd.journal import frames
from allotd.journal.entries import Cursor, Round, message_checksum
from allotd.kafka.records import Records
from allotd.messages.commands import CancelTask
from allotd.runtime.inputs.feed import PartitionQueue
from allotd.runtime.inputs.round_input import RoundInput
from allotd.state.changes import Conditions, Delta
from tests.seeds import seeds


def journalled(queue, taken):
    fields = dict.fromkeys(RoundInput.__dataclass_fields__, 0.0) | {"queues": [(queue, len(queue.offsets))]}
    packed = RoundInput(**fields).messages(taken, ())
    entry = Round(0.0, Delta(1, 0.0, 0.0, 0, []), [], [], Conditions(), 0, packed)
    (read,) = frames.decode_entry(frames.encode_entry(entry)).messages
    return list(zip(read.offsets, read.values, strict=True))


@pytest.mark.parametrize("seed", seeds(20))
def test_each_message_keeps_its_offset_and_value_however_rounds_cut_the_queue(seed):
    draw = random.Random(seed)
    queue, unread, end = PartitionQueue("tasks", Cursor("tasks", 0, 0), Cursor("tasks", 0, 0)), [], 2**33
    for _ in range(20):
        count = draw.randint(1, 8)
        offsets = sorted(draw.sample(range(end, end + count + draw.choice([0, 0, 5])), count))
        values = [draw.randbytes(draw.choice([0, 1, 300])) for _ in offsets]
        end = offsets[-1] + 1
        queue.extend(Records(0, offsets, values, [7] * count, end), [CancelTask("t")] * count, values)
        unread += zip(offsets, values, strict=True)

        taken = draw.randint(1, len(unread))
        assert journalled(queue, taken) == unread[:taken]
        queue.drop(taken)
        last, value = unread[taken - 1]
        assert (queue.applied.last, queue.applied.checksum) == (last, message_checksum(value, 7))
        del unread[:taken]
