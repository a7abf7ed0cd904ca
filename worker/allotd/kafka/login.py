"""TLS and SASL for a connection, and what a failure of either means."""

import ssl
from importlib.util import find_spec
from typing import Any

from aiokafka import errors

from allotd.connection import CannotRunError, Connection
from allotd.kafka.errors import TokenError


def security_arguments(connection: Connection) -> dict[str, Any]:
    """Keyword arguments for an aiokafka connection. They hold the password: never log them."""
    transport = "SSL" if connection.uses_tls else "PLAINTEXT"
    context = _tls_context(connection) if connection.uses_tls else None
    arguments = {"security_protocol": transport, "ssl_context": context}
    if not connection.sasl_username:
        return arguments
    arguments |= {"security_protocol": f"SASL_{transport}", "sasl_mechanism": connection.mechanism}
    if connection.mechanism == "OAUTHBEARER":
        from allotd.kafka.oauth import TokenSource

        if not find_spec("aiohttp"):
            raise CannotRunError("an OAuth login needs aiohttp, which allotd-client leaves out: `pip install aiohttp`")
        trust = _trusting(connection)
        trust.load_default_certs()  # a company's brokers often have its own authority, and its login service not
        return arguments | {"sasl_oauth_token_provider": TokenSource(connection, trust)}
    return arguments | {
        "sasl_plain_username": connection.sasl_username,
        "sasl_plain_password": connection.sasl_password,
    }


def _trusting(connection: Connection) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=connection.tls_ca)
    except OSError as error:
        raise CannotRunError(f"cannot read the TLS authority {connection.tls_ca}: {error.strerror}") from None
    # From Python 3.13 on this refuses an authority from a plain `openssl req -x509`, which Kafka's own clients accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _tls_context(connection: Connection) -> ssl.SSLContext:
    context = _trusting(connection)
    if connection.tls_cert:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(connection.tls_cert, connection.tls_key, connection.tls_key_password or "")
        except OSError as error:
            cause = "not PEM, not a pair, or a wrong tls_key_password" if isinstance(error, ssl.SSLError) else None
            files = " and ".join(str(path) for path in (connection.tls_cert, connection.tls_key) if path)
            raise CannotRunError(f"cannot use the TLS certificate in {files}: {cause or error.strerror}") from None
    return context


def explain(connection: Connection, address: str, error: BaseException, *, has_worked: bool) -> str:
    """Why a connection could not be opened, in words that say what to change."""
    broker = f"the broker at {address}"
    if isinstance(error.__cause__, ssl.SSLError):
        error = error.__cause__
    match error:
        case TokenError():
            return str(error)
        case errors.UnsupportedSaslMechanismError():
            return f"{broker} does not offer {connection.mechanism}: set sasl_mechanism to one that it does"
        case errors.IllegalSaslStateError():
            return f"{broker} does not use SASL on this port"
        case errors.SaslAuthenticationFailed() if connection.mechanism == "OAUTHBEARER":
            return f"{broker} refused the token of {connection.sasl_username!r}: check its audience, issuer and scope"
        case errors.SaslAuthenticationFailed():
            return f"{broker} refused the login of {connection.sasl_username!r}: wrong name or password"
        case ssl.SSLCertVerificationError():
            return f"the TLS certificate of {broker} is not trusted: {error.verify_message}"
        case ssl.SSLError():
            return f"TLS with {broker} failed: {error.reason}"
        case ConnectionRefusedError():
            return f"cannot reach {broker}: connection refused"
        case ConnectionResetError() | errors.KafkaError() if has_worked:
            return f"{broker} closed the connection"
        case ConnectionResetError() | errors.KafkaError():
            doubt = "does it use TLS, or want a client certificate" if connection.uses_tls else "does it want TLS"
            return f"{broker} closed the connection: {doubt}?"
    return f"cannot reach {broker}: {error}"
