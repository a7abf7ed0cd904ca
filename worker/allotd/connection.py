"""Where a pool's brokers are, how to log in to them, and what the pool's topics are called."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from allotd.messages.codes import Topic

PoolTopic = Topic | Literal["events", "journal", "snapshots", "orders", "output"]
SaslMechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]

_POOL_NAME = re.compile(r"[A-Za-z0-9._-]{1,200}")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?")
_LOGIN_SECONDS = 10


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

    def __post_init__(self) -> None:
        for address in self.addresses:
            found = _ADDRESS.fullmatch(address)
            if not found or int(found[2] or 0) > 65_535:
                # An address in the form user:password@host must not be repeated.
                shown = address.rpartition("@")[2]
                raise CannotRunError(f"brokers must be host:port, or several with commas, not {shown!r}")
        if not _POOL_NAME.fullmatch(self.pool):
            raise CannotRunError(f"a pool's name is 1 to 200 letters, digits, '.', '_' or '-', not {self.pool!r}")
        if self.tls_key and not self.tls_cert:
            raise CannotRunError("a TLS key needs its certificate: set tls_cert")
        if self.sasl_mechanism not in (None, *get_args(SaslMechanism)):
            raise CannotRunError(f"the SASL mechanism must be one of {', '.join(get_args(SaslMechanism))}")
        login = (self.sasl_username, self.sasl_password)
        if (self.sasl_mechanism or any(login)) and not all(login):
            raise CannotRunError("SASL needs both sasl_username and sasl_password")

    @property
    def addresses(self) -> list[str]:
        return [address.strip() for address in self.brokers.split(",")]

    def topic(self, kind: PoolTopic) -> str:
        return f"allotd.{self.pool}.{kind}"

    @property
    def group(self) -> str:
        """The consumer group under which the leader shows its progress to lag tools."""
        return f"allotd.{self.pool}.workers"

    @property
    def transactional_id(self) -> str:
        return f"allotd.{self.pool}.leader"

    def client_arguments(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client. They hold the password: never log them."""
        return {"bootstrap_servers": self.addresses, **self._security()}

    async def check(self, addresses: list[str] | None = None) -> None:
        """Log in to one broker, or raise `CannotRunError` with the real cause, which aiokafka's clients hide."""
        from aiokafka.conn import create_conn, get_ip_port_afi
        from aiokafka.errors import KafkaError
        from aiokafka.protocol.metadata import MetadataRequest

        security, causes = self._security(), []
        for address in addresses or self.addresses:
            host, port, _ = get_ip_port_afi(address)
            try:
                link = await create_conn(host, port, request_timeout_ms=_LOGIN_SECONDS * 1000, **security)
            except (OSError, KafkaError) as error:
                causes.append(self._explain(address, error))
                continue
            try:
                await link.send(MetadataRequest([]))  # a broker gives its versions even to those not logged in
                return
            except (OSError, KafkaError) as error:
                wants_login = f"the broker at {address} closed the connection: does it want SASL (sasl_username)?"
                causes.append(self._explain(address, error) if self.sasl_username else wants_login)
            finally:
                link.close()
        raise CannotRunError("; ".join(causes))

    @property
    def _uses_tls(self) -> bool:
        return bool(self.tls or self.tls_ca or self.tls_cert)

    def _security(self) -> dict[str, Any]:
        transport = "SSL" if self._uses_tls else "PLAINTEXT"
        arguments = {"security_protocol": transport, "ssl_context": self._tls_context() if self._uses_tls else None}
        if not self.sasl_username:
            return arguments
        return arguments | {
            "security_protocol": f"SASL_{transport}",
            "sasl_mechanism": self.sasl_mechanism or "SCRAM-SHA-512",
            "sasl_plain_username": self.sasl_username,
            "sasl_plain_password": self.sasl_password,
        }

    def _tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
        except OSError as error:
            raise CannotRunError(f"cannot read the TLS authority {self.tls_ca}: {error.strerror}") from None
        if self.tls_cert:
            try:
                # With no password at all, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self.tls_cert, self.tls_key, self.tls_key_password or "")
            except OSError as error:
                cause = "not PEM, not a pair, or a wrong tls_key_password" if isinstance(error, ssl.SSLError) else None
                files = " and ".join(str(path) for path in (self.tls_cert, self.tls_key) if path)
                raise CannotRunError(f"cannot use the TLS certificate in {files}: {cause or error.strerror}") from None
        return context

    def _explain(self, address: str, error: BaseException) -> str:
        from aiokafka import errors

        if isinstance(error.__cause__, ssl.SSLError):
            error = error.__cause__
        match error:
            case errors.UnsupportedSaslMechanismError():
                mechanism = self.sasl_mechanism or "SCRAM-SHA-512"
                return f"the broker at {address} does not offer {mechanism}: set sasl_mechanism to one that it does"
            case errors.IllegalSaslStateError():
                return f"the broker at {address} does not use SASL on this port"
            case errors.SaslAuthenticationFailed():
                return f"the broker at {address} refused the login of {self.sasl_username!r}: wrong name or password"
            case ssl.SSLCertVerificationError():
                return f"the TLS certificate of the broker at {address} is not trusted: {error.verify_message}"
            case ssl.SSLError():
                return f"TLS with the broker at {address} failed: {error.reason}"
            case ConnectionRefusedError():
                return f"cannot reach the broker at {address}: connection refused"
            case TimeoutError():
                return f"cannot reach the broker at {address}: no answer in {_LOGIN_SECONDS} s"
            case ConnectionResetError() | errors.KafkaError():
                doubt = "does it use TLS, or want a client certificate" if self._uses_tls else "does it want TLS"
                return f"the broker at {address} closed the connection: {doubt}?"
        return f"cannot reach the broker at {address}: {error}"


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
