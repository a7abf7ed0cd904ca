"""Where a pool's brokers are, how to log in to them, and what the pool's topics are called."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

from allotd.messages.codes import Topic

PoolTopic = Topic | Literal["events", "journal", "snapshots", "orders", "output", "questions", "answers"]
SaslMechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]

TENANT_TOPICS: tuple[PoolTopic, ...] = ("tasks", "events", "output", "answers")
DEV_SETTINGS = "settings.toml"  # in `dev_directory()`

_POOL_NAME = re.compile(r"[A-Za-z0-9._-]{1,200}")
_TENANT_ID = re.compile(r"[A-Za-z0-9_-]+")
_LIKE_A_TENANT = re.compile(rf"(.+)\.tenant\.({_TENANT_ID.pattern})")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?")
_TOKEN_URL = re.compile(r"(https://[^/?#@\s]+|http://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?)(/\S*)?")
_EXTENSION = re.compile(r"[A-Za-z]+=[ -~]+")


class CannotRunError(Exception):
    """Something that a person must put right. Its text is one line, and holds no secret."""


@dataclass(frozen=True)
class Connection:
    """Any TLS file turns TLS on. A user name turns SASL on, with SCRAM-SHA-512 unless told otherwise."""

    brokers: str  # host:port, or several with commas
    pool: str = "default"
    tls: bool = False
    tls_ca: Path | str | None = None  # absent: the system's authorities
    tls_cert: Path | str | None = None  # for mutual TLS; it may hold the key as well
    tls_key: Path | str | None = None
    tls_key_password: str | None = field(default=None, repr=False)
    sasl_mechanism: SaslMechanism | None = None
    sasl_username: str | None = None
    sasl_password: str | None = field(default=None, repr=False)
    sasl_oauth_token_url: str | None = None  # turns OAuth on; the name and password are then the client's id and secret
    sasl_oauth_scope: str | None = None
    sasl_oauth_extensions: str | None = None  # NAME=VALUE, or several with commas
    tenant: str | None = None  # whose topics are used in place of the pool's

    def __post_init__(self) -> None:
        for address in self.addresses:
            found = _ADDRESS.fullmatch(address)
            if not found or int(found[2] or 0) > 65_535:
                # An address in the form user:password@host must not be repeated.
                shown = address.rpartition("@")[2]
                raise CannotRunError(f"brokers must be host:port, or several with commas, not {shown!r}")
        self._check_names()
        if self.tls_key and not self.tls_cert:
            raise CannotRunError("a TLS key needs its certificate: set tls_cert")
        if self.sasl_mechanism not in (None, *get_args(SaslMechanism)):
            raise CannotRunError(f"the SASL mechanism must be one of {', '.join(get_args(SaslMechanism))}")
        login = (self.sasl_username, self.sasl_password)
        oauth = self.mechanism == "OAUTHBEARER" or self.sasl_oauth_token_url
        if (self.sasl_mechanism or oauth or any(login)) and not all(login):
            raise CannotRunError("SASL needs both sasl_username and sasl_password")
        if oauth or self.sasl_oauth_scope or self.sasl_oauth_extensions:
            self._check_oauth()

    @property
    def addresses(self) -> list[str]:
        return [address.strip() for address in self.brokers.split(",")]

    def topic(self, kind: PoolTopic) -> str:
        if self.tenant is None:
            return f"allotd.{self.pool}.{kind}"
        return f"allotd.{self.pool}.tenant.{self.tenant}.{kind}"

    def for_tenant(self, tenant: str | None) -> Self:
        return replace(self, tenant=tenant)

    def refuse_tenant(self, what: str) -> None:
        """Raise if there is a tenant, for something that only the pool's own topics can serve."""
        if self.tenant is not None:
            raise CannotRunError(f"{what} works on the whole pool, so it cannot be used as the tenant {self.tenant!r}")

    @property
    def group(self) -> str:
        """The consumer group under which the leader shows its progress to lag tools."""
        return f"allotd.{self.pool}.workers"

    @property
    def transactional_id(self) -> str:
        return f"allotd.{self.pool}.leader"

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls or self.tls_ca or self.tls_cert)

    @property
    def mechanism(self) -> SaslMechanism:
        return self.sasl_mechanism or ("OAUTHBEARER" if self.sasl_oauth_token_url else "SCRAM-SHA-512")

    @property
    def oauth_extensions(self) -> dict[str, str]:
        pairs = [pair.partition("=") for pair in (self.sasl_oauth_extensions or "").split(",") if pair.strip()]
        return {name.strip(): value.strip() for name, _, value in pairs}

    def _check_names(self) -> None:
        if not _POOL_NAME.fullmatch(self.pool):
            raise CannotRunError(f"a pool's name is 1 to 200 letters, digits, '.', '_' or '-', not {self.pool!r}")
        if found := _LIKE_A_TENANT.fullmatch(self.pool):
            raise CannotRunError(
                f"a pool cannot be named {self.pool!r}: its topics would be those of the tenant {found[2]!r} "
                f"of the pool {found[1]!r}"
            )
        if self.tenant is not None and not _TENANT_ID.fullmatch(self.tenant):
            raise CannotRunError(f"a tenant's id has only letters, digits, '_' and '-', not {self.tenant!r}")

    def _check_oauth(self) -> None:
        if not self.sasl_oauth_token_url or self.mechanism != "OAUTHBEARER":
            raise CannotRunError("OAuth needs sasl_oauth_token_url, and no other sasl_mechanism than OAUTHBEARER")
        if not _TOKEN_URL.fullmatch(self.sasl_oauth_token_url):
            raise CannotRunError(
                "sasl_oauth_token_url must be an https:// address with no login in it, since the client's secret is "
                "sent there; http:// will do only on loopback"
            )
        if not all(_EXTENSION.fullmatch(f"{name}={value}") for name, value in self.oauth_extensions.items()):
            raise CannotRunError("sasl_oauth_extensions must be NAME=VALUE, or several with commas")


def dev_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "allotd-dev").absolute()


def read_dev_settings() -> dict[str, str]:
    import tomllib

    path = dev_directory() / DEV_SETTINGS
    try:
        return tomllib.loads(path.read_text())
    except ValueError as error:
        raise CannotRunError(f"{path} is damaged ({error}); remove its directory to start a new pool") from None


def dev_connection() -> Connection | None:
    """How to reach this user's `allotd dev`, if that is running. It holds a lock on its settings while it does."""
    try:
        with open(dev_directory() / DEV_SETTINGS, "rb") as file:
            if os.fstat(file.fileno()).st_uid != os.geteuid() or not _is_locked(file.fileno()):
                return None
    except OSError:
        return None
    settings = read_dev_settings()
    return Connection(
        settings["brokers"], sasl_username=settings["sasl_username"], sasl_password=settings["sasl_password"]
    )


def _is_locked(descriptor: int) -> bool:
    try:
        os.lockf(descriptor, os.F_TEST, 0)
    except (PermissionError, BlockingIOError):
        return True
    return False


def partition_key(message: dict[str, Any]) -> bytes:
    """The key that keeps the messages about one task, job, host or quota in order on a topic of many partitions."""
    kind = message["type"]
    if kind == "task.adopt":
        subject = message["host"]
    elif kind.startswith(("task.", "job.")):
        subject = message["id"].partition("/")[0]  # a job's tasks are <job>/<name>/<index>
    else:
        subject = message.get("id") or message.get("group") or kind
    return str(subject).encode()
