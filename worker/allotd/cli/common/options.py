"""What the commands that reach a broker share: their settings, and how they end when they cannot run.

A setting comes from its flag, else from its ALLOTD_* variable, else from a TOML file: the one that --config names, or
the user's own.
"""

import asyncio
import dataclasses
import functools
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from allotd import logs
from allotd.cli.common.files import CouldNotRun
from allotd.connection import CannotRunError, Connection, SaslMechanism, dev_connection
from allotd.runtime.log import LogError

Result = TypeVar("Result")
Callback = Callable[..., Any]

# These have no flag, because every user of a machine can read a process's arguments.
_SECRETS = ("sasl_password", "tls_key_password")
# One file may serve `run`, `agent` and the other commands alike.
_OF_RUN = ("http", "history", "takeover", "page", "page_password", "page_password_file")
_OF_AGENT = ("host", "resources", "ports", "address", "state", "lease", "user", "output_limit", "keep", "secrets")
_OF_CONTAINERS = ("engine", "engine_flags")
_OF_SUBMIT = ("group", "here")
_OF_KUBERNETES = (
    "kubeconfig",
    "context",
    "namespace",
    "selector",
    "cluster",
    "pod_template",
    "host_ports",
    "start_timeout",
)
_known_settings = {*_SECRETS, *_OF_RUN, *_OF_AGENT, *_OF_CONTAINERS, *_OF_KUBERNETES, *_OF_SUBMIT}
_SETTINGS_FILE = "allotd.settings_file"  # its key in the context's `meta`
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class _GroupPath(click.ParamType):  # type: ignore[type-arg]  # older releases of click take none
    name = "group"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        # An unset shell variable must not come to mean every group, or none.
        if not all(levels := value.removesuffix("/").split("/")) or "*" in levels:
            self.fail(f"{value!r} is not a group, such as ml or ml/vision", param, ctx)
        return "/".join(levels)


GROUP = _GroupPath()


def run_async(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a command's coroutine. What stops it for a reason that the user can act on becomes `CouldNotRun`."""
    # As `asyncio.run` gives up Ctrl-C, Python makes the repr of its task's result. That of a long list takes 0.1 s.
    results = []

    async def keep_result() -> None:
        results.append(await work)

    try:
        asyncio.run(keep_result())
    except (CannotRunError, LogError) as error:
        raise CouldNotRun(str(error)) from None
    return results[0]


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


def secret(name: str, file: Path | None) -> str | None:
    """A password: from `file`, which the setting NAME_file gave; else from its variable; else from the settings."""
    context, variable = click.get_current_context(), os.environ.get(f"ALLOTD_{name.upper()}")
    file_is_only_a_default = context.get_parameter_source(f"{name}_file") is click.ParameterSource.DEFAULT_MAP
    if file and not (file_is_only_a_default and variable):
        return _read_text(file).rstrip("\n")
    return variable or (context.default_map or {}).get(name)


def files_with_secrets(connection: Connection) -> list[Path]:
    """The files from which this command has its passwords and its key."""
    context = click.get_current_context()
    files = [connection.tls_key or connection.tls_cert, context.params["sasl_password_file"]]
    if any(name in (context.default_map or {}) for name in _SECRETS):
        files.append(context.meta[_SETTINGS_FILE])
    return [Path(file).absolute() for file in files if file]


def own_settings_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "allotd", "config.toml")


def configured_brokers() -> str | None:
    """Where a command goes if no address is typed, and `allotd dev` is left aside."""
    file = Path(os.environ.get("ALLOTD_CONFIG") or own_settings_file())
    return os.environ.get("ALLOTD_BROKERS") or (_read_settings(file).get("brokers") if file.is_file() else None)


def beside_the_settings(name: str) -> Path:
    """The path with this name in the directory of the command's settings file."""
    return Path(click.get_current_context().meta[_SETTINGS_FILE]).absolute().with_name(name)


def _where_kafka_is() -> str:
    ways = f"with --brokers HOST:PORT, with ALLOTD_BROKERS, or in {own_settings_file()}"
    return f"say where Kafka is, {ways}; or start `allotd dev`, and wait until it is ready"


def file_or_pool(file: str | None, connection: Connection | None) -> Connection | str:
    """--file wins over an address from a variable or from the settings, but not over one that was typed."""
    if file is None:
        if connection is None:
            raise CouldNotRun(f"{_where_kafka_is()}; or name a file, with --file")
        return connection
    if click.get_current_context().get_parameter_source("brokers") is click.ParameterSource.COMMANDLINE:
        raise CouldNotRun("give --brokers or --file, not both")
    return file


def _load_settings(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if context.resilient_parsing:
        return
    context.meta[_SETTINGS_FILE] = path or own_settings_file()
    if path is not None:
        context.default_map = _for_command(context, _read_settings(path))
    elif os.path.isfile(own := own_settings_file()):
        settings, brokers = _read_settings(own), context.params.get("brokers") or os.environ.get("ALLOTD_BROKERS")
        # Its login and its pool belong to its brokers, and must not follow a command that goes elsewhere.
        if not brokers or settings.get("brokers", brokers) == brokers:
            context.default_map = _for_command(context, settings)


def _for_command(context: click.Context, settings: dict[str, Any]) -> dict[str, Any]:
    """The agent's `host` and `state` must not become the filters of `list`."""
    plain_options = {option.name for option in context.command.params if not option.envvar}
    return {name: value for name, value in settings.items() if name not in plain_options}


def _read_settings(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        table = tomllib.loads(_read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise CouldNotRun(f"{path} is not TOML: {error}") from None
    settings = {}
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
        settings[name] = str(value)
    return settings


_CONFIG = click.option(
    "--config",
    type=EXISTING_FILE,
    envvar="ALLOTD_CONFIG",
    show_envvar=True,
    is_eager=True,
    expose_value=False,
    callback=_load_settings,
    help="A TOML file of settings, in place of ~/.config/allotd/config.toml.",
)
_OPTIONS = [
    _CONFIG,
    # Eager, so that if it is typed, it is known before any file is read.
    setting("--brokers", metavar="HOST:PORT,...", is_eager=True, help="Kafka's address."),
    setting("--pool", default="default", show_default=True, metavar="NAME", help="The pool."),
    setting("--tenant", metavar="ID", help="Use this tenant's topics, in place of the pool's own."),
    setting("--tls/--no-tls", default=False, help="Use TLS. Any of the TLS files implies it."),
    setting("--tls-ca", type=EXISTING_FILE, help="The authority to trust, if not the system's."),
    setting("--tls-cert", type=EXISTING_FILE, help="A client certificate, for mutual TLS."),
    setting("--tls-key", type=EXISTING_FILE, help="Its key. If encrypted, set ALLOTD_TLS_KEY_PASSWORD."),
    setting(
        "--sasl-mechanism",
        type=click.Choice(get_args(SaslMechanism), case_sensitive=False),
        help="SCRAM-SHA-512 unless given.",
    ),
    setting("--sasl-username", metavar="NAME", help="Log in with SASL."),
    setting("--sasl-password-file", type=EXISTING_FILE, help="Holds the password. Or set ALLOTD_SASL_PASSWORD."),
    setting("--sasl-oauth-token-url", metavar="URL", help="Log in with OAuth: name and password are the client's."),
    setting("--sasl-oauth-scope", metavar="SCOPE", help="The scope to ask the token for."),
    setting("--sasl-oauth-extensions", metavar="NAME=VALUE,...", help="SASL extensions, if the broker wants any."),
    setting("--log-level", type=click.Choice(logs.LEVELS, case_sensitive=False), default="info"),
    setting("--log-format", type=click.Choice(logs.FORMATS), default="auto", help="auto: text on a terminal."),
]


def _take_connection(given: dict[str, Any]) -> Connection | None:
    """Remove the connection's settings from a command's arguments."""
    fields = {field.name: given.pop(field.name) for field in dataclasses.fields(Connection) if field.name in given}
    password_file = given.pop("sasl_password_file")
    if fields["brokers"]:
        fields["sasl_password"] = secret("sasl_password", password_file)
        fields["tls_key_password"] = secret("tls_key_password", None)
    try:
        dev = dev_connection()
        if dev and (fields["brokers"] or dev.brokers) == dev.brokers:
            return dataclasses.replace(dev, pool=fields["pool"], tenant=fields["tenant"])
        return Connection(**fields) if fields["brokers"] else None
    except CannotRunError as error:
        raise CouldNotRun(str(error)) from None


def refuse_tenant(connection: Connection) -> None:
    """For a command that only the pool's own topics can serve."""
    context = click.get_current_context()
    source = context.get_parameter_source("tenant")
    origins = {
        click.ParameterSource.ENVIRONMENT: "ALLOTD_TENANT",
        click.ParameterSource.DEFAULT_MAP: "the settings file",
    }
    try:
        connection.refuse_tenant(f"`allotd {context.info_name}`")
    except CannotRunError as error:
        raise CouldNotRun(f"{error}, which {origins[source]} names" if source in origins else str(error)) from None


def connection_options(*, required: bool = True, for_tenants: bool = True) -> Callable[[Callback], Callback]:
    """Give a command the broker, security and log settings. It gets `connection`: None only if not `required`."""

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def with_connection(**given: Any) -> Any:
            logs.set_up(given.pop("log_level"), given.pop("log_format"))
            connection = _take_connection(given)
            if connection is None and required:
                raise CouldNotRun(_where_kafka_is())
            if connection and not for_tenants:
                refuse_tenant(connection)
            return callback(connection=connection, **given)

        decorated: Callback = with_connection
        for option in reversed(_OPTIONS):
            decorated = option(decorated)
        return decorated

    return decorate
