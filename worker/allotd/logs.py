"""The log. It goes to standard error: JSON, or text on a terminal.

Importing structlog takes as long as most commands do, and few of them log anything. So it waits for the first line.
"""

import logging
import sys
from functools import cached_property
from typing import Any

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("auto", "json", "text")


class _Lines(logging.Formatter):
    """How lines are written, both allotd's own and those of libraries."""

    def __init__(self, level: str, form: str) -> None:
        super().__init__()
        self._level = level
        self._is_text = form == "text" or (form == "auto" and sys.stderr.isatty())

    def format(self, record: logging.LogRecord) -> str:
        return self.for_libraries.format(record)

    @cached_property
    def for_libraries(self) -> logging.Formatter:
        import structlog

        stamps, endings = self._processors()
        return structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*stamps, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *endings],
        )

    def configure_structlog(self) -> None:
        import structlog

        stamps, endings = self._processors()
        structlog.configure(
            processors=[*stamps, *endings],
            wrapper_class=structlog.make_filtering_bound_logger(self._level),
            logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        )

    def _processors(self) -> tuple[list[Any], list[Any]]:
        """Those that add to a line, and those that write it out."""
        import structlog

        stamps: list[Any] = [
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
        ]
        renderer: Any = structlog.processors.JSONRenderer()
        if self._is_text:
            # The default traceback shows local variables, and with them passwords and `meta`.
            renderer = structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback, repr_native_str=True
            )
        return stamps, [structlog.processors.format_exc_info, renderer]


class _Logger:
    """Has the methods of structlog's logger."""

    def __init__(self) -> None:
        self.unconfigured: _Lines | None = None

    def __getattr__(self, method: str) -> Any:
        import structlog

        if self.unconfigured:
            self.unconfigured.configure_structlog()
            self.unconfigured = None
        return getattr(structlog.get_logger(), method)


logger = _Logger()


def set_up(level: str = "info", form: str = "auto") -> None:
    lines = _Lines(level, form)
    if "structlog" in sys.modules:
        lines.configure_structlog()
    else:
        logger.unconfigured = lines
    libraries = logging.StreamHandler(sys.stderr)
    libraries.setFormatter(lines)
    logging.basicConfig(handlers=[libraries], level=logging.WARNING, force=True)
    # aiokafka logs each retry as an error, and at its own debug level whole requests, passwords included.
    logging.getLogger("aiokafka").setLevel(logging.WARNING if level == "debug" else logging.CRITICAL)


def add_to_every_line(**fields: str) -> None:
    import structlog

    structlog.contextvars.bind_contextvars(**fields)
