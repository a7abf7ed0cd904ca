"""What the commands that reach a broker share: their settings, and how they end when they cannot run.

A setting comes from its flag, else from its ALLOTD_* variable, else from the TOML file that --config names.
"""

import asyncio
import functools
import os
import tomllib
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from allotd.cli import log_setup
from allotd.cli.files import CouldNotRun
from allotd.connection import CannotRunError, Connection, SaslMechanism
from allotd.runtime.log import LogError

Result = TypeVar("Result")
Callback = Callable[..., Any]

# These have no flag, because every user of a machine can read a process's arguments.
_SECRETS = ("sasl_password", "tls_key_password")
_known_settings = {*_SECRETS, "http", "history", "takeover"}  # a file may serve `run` and the other commands alike
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def run_async(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a command's coroutine. What stops it for a reason that the user can act on becomes `CouldNotRun`."""
    try:
        return asyncio.run(work)
    except (CannotRunError, LogError) as error:
        raise CouldNotRun(str(error)) from None


def setting(flag: str, **arguments: Any) -> Callable[[Callback], Callback]:
    """An option that a variable or the settings file may give instead."""
    name = flag.partition("/")[0].removeprefix("--").replace("-", "_")
    _known_settings.add(name)
    return click.option(flag, envvar=f"ALLOTD_{name.upper()}", show_envvar=True, **arguments)


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CouldNotRun(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CouldNotRun(f"{path} is not UTF-8 text") from None


def _load_settings(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        table = tomllib.loads(_read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise CouldNotRun(f"{path} is not TOML: {error}") from None
    context.default_map = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in _known_settings:
            raise CouldNotRun(f"{path}: unknown setting {key!r}; there are {', '.join(sorted(_known_settings))}")
        if name == "brokers" and isinstance(value, list):
            value = ",".join(map(str, value))
        if not isinstance(value, str | int | float):
            raise CouldNotRun(f"{path}: {key} must be one value")
        if name.endswith(("_ca", "_cert", "_key", "_file")):
            value = path.parent / str(value)
        context.default_map[name] = str(value)


_CONFIG = click.option(
    "--config",
    type=_FILE,
    envvar="ALLOTD_CONFIG",
    show_envvar=True,
    is_eager=True,
    expose_value=False,
    callback=_load_settings,
    help="A TOML file of settings.",
)
_OPTIONS = [
    setting("--brokers", metavar="HOST:PORT,...", help="Kafka's address."),
    setting("--pool", default="default", show_default=True, metavar="NAME", help="The pool."),
    _CONFIG,
    setting("--tls/--no-tls", default=False, help="Use TLS. Any of the TLS files implies it."),
    setting("--tls-ca", type=_FILE, help="The authority to trust, if not the system's."),
    setting("--tls-cert", type=_FILE, help="A client certificate, for mutual TLS."),
    setting("--tls-key", type=_FILE, help="Its key. If encrypted, set ALLOTD_TLS_KEY_PASSWORD."),
    setting(
        "--sasl-mechanism",
        type=click.Choice(get_args(SaslMechanism), case_sensitive=False),
        help="SCRAM-SHA-512 unless given.",
    ),
    setting("--sasl-username", metavar="NAME", help="Log in with SASL."),
    setting("--sasl-password-file", type=_FILE, help="Holds the password. Or set ALLOTD_SASL_PASSWORD."),
    setting("--log-level", type=click.Choice(log_setup.LEVELS, case_sensitive=False), default="info"),
    setting("--log-format", type=click.Choice(log_setup.FORMATS), default="auto", help="auto: text on a terminal."),
]


def _take_connection(given: dict[str, Any]) -> Connection | None:
    """Remove the connection's settings from a command's arguments."""
    names = ("brokers", "pool", "tls", "tls_ca", "tls_cert", "tls_key", "sasl_mechanism", "sasl_username")
    fields = {name: given.pop(name) for name in names}
    password_file = given.pop("sasl_password_file")
    if not fields["brokers"]:
        return None
    context = click.get_current_context()
    for name in _SECRETS:
        fields[name] = os.environ.get(f"ALLOTD_{name.upper()}") or (context.default_map or {}).get(name)
    file_is_only_a_default = context.get_parameter_source("sasl_password_file") is click.ParameterSource.DEFAULT_MAP
    if password_file and not (file_is_only_a_default and os.environ.get("ALLOTD_SASL_PASSWORD")):
        fields["sasl_password"] = _read_text(password_file).rstrip("\n")
    try:
        return Connection(**fields)
    except CannotRunError as error:
        raise CouldNotRun(str(error)) from None


def connection_options(*, required: bool = True) -> Callable[[Callback], Callback]:
    """Give a command the broker, security and log settings. It gets `connection`: None only if not `required`."""

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def with_connection(**given: Any) -> Any:
            log_setup.set_up(given.pop("log_level"), given.pop("log_format"))
            connection = _take_connection(given)
            if connection is None and required:
                raise CouldNotRun("say where Kafka is, with --brokers HOST:PORT or ALLOTD_BROKERS")
            return callback(connection=connection, **given)

        decorated: Callback = with_connection
        for option in reversed(_OPTIONS):
            decorated = option(decorated)
        return decorated

    return decorate
