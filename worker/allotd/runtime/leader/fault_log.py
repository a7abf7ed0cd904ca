"""Logging the faults of the engine and of plug-ins, without their text or variables, which could hold `meta`."""

import math
import traceback
from collections.abc import Mapping
from typing import Any

from allotd.engine.plugins import PluginFault
from allotd.engine.rounds import EngineFaultError
from allotd.logs import logger

_REPEAT_SECONDS = 60
_HOSTS_SHOWN = 10


class FaultLog:
    def __init__(self) -> None:
        self._logged_at: dict[str, float] = {}  # by plug-in

    def of_engine(self, fault: EngineFaultError) -> None:
        logger.error("the engine failed", **_described(fault.__cause__ or fault))

    def of_plugins(self, faults: Mapping[str, PluginFault], now: float) -> None:
        """Each new request meets the same fault again, so it is repeated only now and then."""
        for name, fault in faults.items():
            if now >= self._logged_at.get(name, -math.inf) + _REPEAT_SECONDS:
                self._logged_at[name] = now
                hosts = {"hosts": fault.hosts[:_HOSTS_SHOWN], "count": len(fault.hosts)}
                logger.error("a plug-in fails on some hosts", plugin=name, **hosts, **_described(fault.error))


def _described(error: BaseException) -> dict[str, Any]:
    frames = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
    return {"error": type(error).__name__, "frames": frames}
