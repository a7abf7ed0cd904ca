"""Every command, over every kind of secured listener."""

import re

import pytest

from allotd.cli.main import COMMANDS, main
from tests.security.commands import HOST, TASK, chores, questions, workload
from tests.security.secured import KEY_PASSWORD, PASSWORDS, SCOPE

SECRET = "Zx9secret"  # every password, and the task's `meta`, ends with this
TRUST = {"TLS_CA": "{certificates}/ca.crt"}
CLIENT_CERTIFICATE = {
    "TLS_CERT": "{certificates}/admin.crt",
    "TLS_KEY": "{certificates}/admin.key",
    "TLS_KEY_PASSWORD": KEY_PASSWORD,
}
LOGIN = {"SASL_USERNAME": "admin", "SASL_PASSWORD": PASSWORDS["admin"]}
WRONG_LOGIN = LOGIN | {"SASL_PASSWORD": f"wrong-{SECRET}"}
OAUTH = LOGIN | {"SASL_OAUTH_TOKEN_URL": "{issuer}/token", "SASL_OAUTH_SCOPE": SCOPE}
WAYS = {
    "TLS": ("TLS", TRUST),
    "mutual TLS": ("MUTUAL", TRUST | CLIENT_CERTIFICATE),
    "PLAIN over TLS": ("SASLTLS", TRUST | LOGIN | {"SASL_MECHANISM": "PLAIN"}),
    "SCRAM-SHA-512 over TLS": ("SASLTLS", TRUST | LOGIN),
    "SCRAM-SHA-256": ("SASL", LOGIN | {"SASL_MECHANISM": "SCRAM-SHA-256"}),
    "OAuth": ("OAUTH", OAUTH | {"SASL_OAUTH_EXTENSIONS": "logicalCluster=one, identityPoolId=two"}),
}
MISTAKES = {
    "wrong SCRAM password": ("SASL", WRONG_LOGIN, "wrong name or password"),
    "wrong PLAIN password": ("SASLTLS", TRUST | WRONG_LOGIN | {"SASL_MECHANISM": "PLAIN"}, "wrong name or password"),
    "wrong client secret": ("OAUTH", OAUTH | WRONG_LOGIN, "no token .HTTP 401.: check the client's id, secret"),
    "wrong scope": ("OAUTH", OAUTH | {"SASL_OAUTH_SCOPE": "mail"}, "refused the token of 'admin'"),
    "not a token endpoint": ("OAUTH", OAUTH | {"SASL_OAUTH_TOKEN_URL": "{issuer}/page"}, "is it the token endpoint"),
    "a redirection": ("OAUTH", OAUTH | {"SASL_OAUTH_TOKEN_URL": "{issuer}/moved"}, "HTTP 307"),
    "no OAuth on that port": ("SASL", OAUTH, "does not offer OAUTHBEARER"),
    "no login": ("SASL", {}, "SASL"),
    "another authority": ("TLS", {"TLS_CA": "{certificates}/other-ca.crt"}, "not trusted"),
    "the system's authorities": ("TLS", {"TLS": "true"}, "not trusted"),
    "no TLS": ("TLS", {}, "TLS"),
    "no client certificate": ("MUTUAL", TRUST, "(?i)certificate"),
    "wrong key password": ("MUTUAL", TRUST | CLIENT_CERTIFICATE | {"TLS_KEY_PASSWORD": SECRET}, "tls_key_password"),
}


@pytest.fixture
def environment(broker, certificates, pool, issuer):
    def environment(listener, settings):
        settings = settings | {"BROKERS": broker.address_of(listener), "POOL": pool.name, "LOG_LEVEL": "debug"}
        places = {"certificates": certificates, "issuer": issuer.url}
        return {f"ALLOTD_{name}": value.format(**places) for name, value in settings.items()}

    return environment


def test_no_command_that_reaches_a_broker_is_left_out(tmp_path):
    def takes_brokers(name):
        command = main.get_command(None, name)
        return any(option.name == "brokers" for option in command.params)

    assert set(filter(takes_brokers, COMMANDS)) == {
        "run",
        "agent",
        "provision",
        "kubernetes",
        "send",
        "import",
        *questions(tmp_path),
        *chores(),
    }


@pytest.mark.parametrize("way", WAYS)
def test_every_command_works_and_logs_no_secret(way, environment, pool, allotd, tmp_path):
    env = environment(*WAYS[way])
    worker = pool.start_worker("--brokers", env["ALLOTD_BROKERS"], env=env)
    results = [allotd("send", workload(tmp_path / "work.jsonl", HOST, TASK), env=env)]
    assert results[0].exit_code == 0, results[0].output
    assert pool.wait_for("task.assigned")["meta"] == TASK["meta"]
    # Refusals are where a message is most likely to be quoted.
    pool.send(TASK, TASK | {"id": "typo", "resourses": {}}, {"type": "task.finish", "id": "none", "result": SECRET})
    pool.wait_for("message.rejected", reason="UNKNOWN_ID")

    for name, (arguments, expected) in (questions(tmp_path) | chores()).items():
        results.append(allotd(name, *arguments, env=env))
        assert results[-1].exit_code == 0 and expected in results[-1].stdout, f"{name}: {results[-1].output}"
        assert name in ("tail", "export") or SECRET not in results[-1].stdout, name

    metrics = worker.get("/metrics")[1]
    worker.stop()
    assert "allotd_leader" in metrics
    assert "leading" in worker.output()
    assert SECRET not in "".join([metrics, worker.output(), *(result.stderr for result in results)])


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_and_no_secret_is(mistake, environment, allotd):
    listener, settings, cause = MISTAKES[mistake]
    result = allotd("topics", env=environment(listener, settings))
    assert result.exit_code == 2
    assert re.search(cause, result.stderr.splitlines()[-1])
    assert SECRET not in result.output


def test_a_certificate_for_another_name_is_refused(environment, allotd):
    env = environment("TLS", TRUST)
    result = allotd("topics", "--brokers", env["ALLOTD_BROKERS"].replace("127.0.0.1", "localhost"), env=env)
    assert result.exit_code == 2
    assert "mismatch" in result.stderr


def test_a_password_file_is_read_as_an_editor_saves_it(environment, allotd, tmp_path):
    (tmp_path / "password").write_bytes(f"\ufeff{PASSWORDS['admin']}\r\n".encode())
    env = environment("SASL", {"SASL_USERNAME": "admin"})
    assert allotd("topics", "--create", "--sasl-password-file", tmp_path / "password", env=env).exit_code == 0
