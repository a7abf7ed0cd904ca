"""Turns the parts that earlier formats stored into today's."""

import numpy as np

from allotd.journal.snapshot_records import TaskColumnsPart, TaskRecord
from allotd.journal.task_columns import STORED_COLUMNS, coded
from allotd.state.room import bits_of
from allotd.state.work import IN_GANG, RUNNING, WAITING, Failures, Job, State

WHOLE_POOL = ""  # format 2 lists it among the groups that rest, and it is no longer used


def task_columns(records: list[TaskRecord], jobs: dict[str, Job]) -> TaskColumnsPart:
    """Formats 1 and 2 have a record for each task."""
    numbers = {
        "gpus": [bits_of(record.seat.gpus) if record.seat else 0 for record in records],
        "cells": [bits_of(record.seat.cells) if record.seat else 0 for record in records],
    }
    for name in STORED_COLUMNS.keys() - numbers.keys():
        numbers[name] = [getattr(record, name) or 0 for record in records]
    listed = list(enumerate(records))
    return TaskColumnsPart(
        ids=[record.id for record in records],
        metas=[record.meta for record in records],
        groups=coded(record.group for record in records),
        requests=coded(record.request for record in records),
        terms=coded(record.terms for record in records),
        jobs=coded(record.job for record in records),
        hosts=coded(record.host for record in records),
        states=coded(record.state or _state_in_format_1(record, jobs) for record in records),
        reasons=coded(record.reason for record in records),
        columns={name: np.array(numbers[name], kind).tobytes() for name, kind in STORED_COLUMNS.items()},
        last_hosts={index: record.last_host for index, record in listed if record.last_host},
        ports={index: record.seat.ports for index, record in listed if record.seat and record.request.ports},
        fingerprints={index: record.fingerprint for index, record in listed if record.fingerprint},
        blockers={index: list(record.blockers) for index, record in listed if record.blockers},
        failures={
            index: Failures(1, 0, (record.last_host or "",)) for index, record in listed if record.shuns_last_host
        },
    )


def _state_in_format_1(record: TaskRecord, jobs: dict[str, Job]) -> State:
    if record.host is not None:
        return RUNNING
    return IN_GANG if record.job and record.id in jobs[record.job].gang else WAITING
