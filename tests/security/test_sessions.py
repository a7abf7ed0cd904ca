"""Logins that run out, and what newer Pythons ask of a certificate."""

import asyncio
import contextlib
import ssl
from collections import Counter

import pytest

from allotd.client import CannotRunError, Client, Connection, TaskSubmit
from allotd.kafka.cluster import open_cluster
from allotd.runtime.kafka.log import open_log
from tests.runtime.sites import Site, until
from tests.security.secured import PASSWORDS, SCOPE, SESSION_SECONDS

LOGIN = {"sasl_username": "admin", "sasl_password": PASSWORDS["admin"]}


@pytest.mark.parametrize("listener", ["BRIEF", "OAUTH"])
async def test_the_end_of_a_session_costs_no_term_and_no_message(listener, broker, pool, issuer):
    issuer.lifetime = SESSION_SECONDS
    oauth = {"sasl_oauth_token_url": f"{issuer.url}/token", "sasl_oauth_scope": SCOPE} if listener == "OAUTH" else {}
    connection = Connection(broker.address_of(listener), pool.name, **LOGIN, **oauth)
    async with open_log(connection) as log, contextlib.aclosing(Site(log)) as site, Client(connection) as client:
        running = site.start()
        await until(lambda: running.status.role == "leader")
        loop, state = asyncio.get_running_loop(), running.status.pool
        ends, sent = loop.time() + 2.2 * SESSION_SECONDS, 0
        while loop.time() < ends:
            sent += 1
            await client.submit(TaskSubmit(f"t{sent}", {"cpu": 1}))
        assert Counter(event["type"] for event in await site.events()) == {
            "message.applied": sent,
            "task.pending": sent,
        }
        assert (running.status.terms, running.status.pool) == (1, state)
    assert issuer.issued > 2 if oauth else not issuer.issued


async def test_an_authority_with_no_key_usage_is_trusted_under_the_defaults_of_python_3_13(
    broker, certificates, monkeypatch
):
    create = ssl.create_default_context

    def strictly(**arguments):
        context = create(**arguments)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", strictly)
    address = broker.address_of("TLS")
    with pytest.raises(ssl.SSLCertVerificationError, match="key usage"):
        await asyncio.open_connection(*address.split(":"), ssl=strictly(cafile=certificates / "ca.crt"))
    async with open_cluster(Connection(address, tls_ca=certificates / "ca.crt")) as cluster:
        assert cluster.brokers
    for wrong, authority in [(address, "other-ca.crt"), (address.replace("127.0.0.1", "localhost"), "ca.crt")]:
        with pytest.raises(CannotRunError, match="not trusted"):
            await open_cluster(Connection(wrong, tls_ca=certificates / authority)).__aenter__()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sasl_mechanism": "OAUTHBEARER"}, "needs sasl_oauth_token_url"),
        ({"sasl_oauth_scope": SCOPE}, "needs sasl_oauth_token_url"),
        ({"sasl_oauth_token_url": "https://login.example", "sasl_mechanism": "PLAIN"}, "no other sasl_mechanism"),
        ({"sasl_oauth_token_url": "http://login.example/token"}, "must be an https://"),
        ({"sasl_oauth_token_url": "http://localhost.example/token"}, "must be an https://"),
        ({"sasl_oauth_token_url": "https://id:Zx9secret@login.example"}, "no login in it"),
        ({"sasl_oauth_token_url": "https://login.example", "sasl_oauth_extensions": "pool"}, "NAME=VALUE"),
    ],
)
def test_unsound_oauth_settings_are_refused_before_anything_is_sent(settings, cause):
    with pytest.raises(CannotRunError, match=cause) as refusal:
        Connection("127.0.0.1:9092", **LOGIN, **settings)
    assert "Zx9secret" not in str(refusal.value)
