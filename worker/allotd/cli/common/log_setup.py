"""Logs go to standard error: JSON, or text on a terminal."""

import logging
import sys

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("auto", "json", "text")


def set_up(level: str = "info", form: str = "auto") -> None:
    import structlog

    stamps: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if form == "text" or (form == "auto" and sys.stderr.isatty()):
        # The default traceback shows local variables, and with them passwords and `meta`.
        renderer = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback, repr_native_str=True
        )
    endings: list[structlog.typing.Processor] = [structlog.processors.format_exc_info, renderer]
    structlog.configure(
        processors=[*stamps, *endings],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )

    libraries = logging.StreamHandler(sys.stderr)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*stamps, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *endings],
        )
    )
    logging.basicConfig(handlers=[libraries], level=logging.WARNING, force=True)
    # aiokafka logs each retry as an error, and at its own debug level whole requests, passwords included.
    logging.getLogger("aiokafka").setLevel(logging.WARNING if level == "debug" else logging.CRITICAL)
