"""Answering in a forked copy of the worker.

The copy sees the pool as one committed round left it, for as long as it likes, and may change it or be killed. Rounds
wait only for the fork, which takes time in proportion to the worker's memory and not to the question.
"""

import asyncio
import gc
import os
import signal
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec
import psutil
from msgspec import Struct

from allotd.answers.questions import Refusal, RefusedError
from allotd.logs import logger
from allotd.runtime.pool_reader import PoolReader
from allotd.runtime.status import Status
from allotd.state.pool import Pool

Work = Callable[[Pool], bytes]

_SHORT_SECONDS = 1.0  # of the copy's own time on a processor
_LONG_SECONDS = 15.0
_SLOWEST = 5  # a copy is killed once it has existed for so many times as long, as on a busy machine or in a deadlock
_LEAST_BYTES = 256 << 20  # of its own that a copy may have; in a large worker, half of what that has
_CHECK_SECONDS = 0.25
_NICENESS = 5
_FIRST_TO_BE_KILLED = 1_000
_SHARE = 0.1  # of the leader's time, for forking
_AFTERMATH = 4  # times the fork's own: what the next rounds lose, at most, to pages that must be copied first


class _Outcome(Struct, array_like=True):
    result: bytes = b""
    refusal: Refusal | None = None
    message: str = ""
    is_out_of_time: bool = False


class _OverLimit(BaseException):
    """No Exception, which the engine would take for a fault of its own or of a plug-in."""

    def __init__(self, outcome: _Outcome) -> None:
        self.outcome = outcome


class Copies:
    """There are two at most. All work is first tried for a short time, so that quick work never waits for long work."""

    def __init__(self, status: Status) -> None:
        self._reader = PoolReader(status, _SHARE)
        self._short = asyncio.Lock()
        self._long = asyncio.Lock()
        self._forked_at = time.thread_time()

    async def run(self, work: Work) -> bytes:
        """Callers are served in turn. Raises `RefusedError`, or `UnavailableError` if the pool cannot be read now."""
        async with self._short:
            outcome = await self._in_a_copy(work, _SHORT_SECONDS)
        if outcome.is_out_of_time:
            async with self._long:
                outcome = await self._in_a_copy(work, _LONG_SECONDS)
        if outcome.refusal == "failed":
            logger.error("a question could not be answered", cause=outcome.message)
            raise RefusedError("failed", "the worker failed to answer; its log says why")
        if outcome.refusal:
            raise RefusedError(outcome.refusal, outcome.message)
        return outcome.result

    async def _in_a_copy(self, work: Work, seconds: float) -> _Outcome:
        children: list[int] = []  # noted at the fork itself, so that a cancellation just after it loses none
        reading, writing = os.pipe()
        try:
            with open(reading, "rb", buffering=0) as pipe:
                try:
                    await self._reader.read(
                        lambda pool: children.append(self._fork(partial(work, pool), seconds, writing))
                    )
                finally:
                    os.close(writing)
                stream = asyncio.StreamReader()
                connect = asyncio.get_running_loop().connect_read_pipe
                transport, _ = await connect(lambda: asyncio.StreamReaderProtocol(stream), pipe)
                try:
                    written = await asyncio.wait_for(stream.read(), _SLOWEST * seconds)
                finally:
                    transport.close()
            return msgspec.msgpack.decode(written, type=_Outcome)
        except TimeoutError:
            return _out_of_time(seconds)
        except msgspec.DecodeError:
            return _Outcome(refusal="failed", message="the copy of the worker died, perhaps for want of memory")
        except OSError as error:
            return _Outcome(refusal="failed", message=f"the worker could not be forked: {error}")
        finally:
            for child in children:
                os.kill(child, signal.SIGKILL)
                asyncio.get_running_loop().run_in_executor(None, os.waitpid, child, 0)

    def _fork(self, work: Callable[[], bytes], seconds: float, pipe: int) -> int:
        worker = psutil.Process()
        most_bytes = max(_LEAST_BYTES, worker.memory_info().rss // 2)
        started = time.thread_time()
        child = os.fork()
        if child == 0:
            _live_as_a_copy(work, partial(_check_limits, worker.pid, seconds, most_bytes), pipe)
        # A worker that has done little since the last fork has lost little to that.
        busy_seconds = started - self._forked_at
        self._forked_at = time.thread_time()
        self._reader.charge(min(busy_seconds, _AFTERMATH * (self._forked_at - started)))
        return child


def _out_of_time(seconds: float) -> _Outcome:
    return _Outcome(b"", "too_large", f"the worker gives a question {seconds:g} s, and this one takes longer", True)


def _live_as_a_copy(work: Callable[[], bytes], check_limits: Callable[[], None], pipe: int) -> NoReturn:
    try:
        gc.disable()  # a collection would write to every object, and so copy all the memory that is shared
        signal.set_wakeup_fd(-1)  # or the worker would hear of this process's signals
        # It must not keep the worker's connections and port open.
        os.closerange(3, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        os.nice(_NICENESS)
        # Short of memory, Linux would kill the largest process, which is the worker.
        Path("/proc/self/oom_score_adj").write_text(str(_FIRST_TO_BE_KILLED))
        outcome = _outcome_of(work, check_limits)
        with open(pipe, "wb") as stream:
            stream.write(msgspec.msgpack.encode(outcome))
    finally:
        os._exit(0)


def _outcome_of(work: Callable[[], bytes], check_limits: Callable[[], None]) -> _Outcome:
    def on_alarm(*_: object) -> None:
        check_limits()
        signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS)  # only now, so that no check interrupts another

    signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS)
    try:
        return _Outcome(work())
    except _OverLimit as over:
        return over.outcome
    except RefusedError as error:
        return _Outcome(refusal=error.reason, message=str(error))
    except Exception:
        return _Outcome(refusal="failed", message=traceback.format_exc())
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)


def _check_limits(worker: int, seconds: float, most_bytes: int) -> None:
    if os.getppid() != worker:
        os._exit(0)
    if time.process_time() > seconds:
        raise _OverLimit(_out_of_time(seconds))
    # This includes the pages that it alone has because the worker has since changed its own.
    if psutil.Process().memory_full_info().uss > most_bytes:
        message = f"the worker gives a question {most_bytes >> 20:,} MiB of memory, and this one takes more"
        raise _OverLimit(_Outcome(refusal="too_large", message=message))
