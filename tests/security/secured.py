"""One broker with a listener for each way of securing a connection, which enforces ACLs."""

import contextlib
import subprocess
from pathlib import Path

from confluent_kafka import admin as kafka

from allotd.broker import Broker, Listener

PASSWORDS = {user: f"{user}-Zx9secret" for user in ("admin", "worker", "producer", "executor", "operator", "ml", "web")}
KEY_PASSWORD = "key-Zx9secret"
LISTENERS = [
    Listener("TLS", "SSL"),
    Listener("MUTUAL", "SSL"),
    Listener("SASL", "SASL_PLAINTEXT"),
    Listener("SASLTLS", "SASL_SSL"),
    Listener("OAUTH", "SASL_PLAINTEXT"),
    Listener("BRIEF", "SASL_PLAINTEXT"),
]
SESSION_SECONDS = 2  # of a login on the listener BRIEF
SCOPE = "kafka"


def grant(broker, acls):
    """Add ACLs that are in the form of `allotd topics --json`."""
    bindings = [
        kafka.AclBinding(
            kafka.ResourceType[acl["resource"].replace(" ", "_").upper()],
            name,
            kafka.ResourcePatternType[acl["pattern"].upper()],
            acl["principal"],
            "*",
            kafka.AclOperation[operation.replace("Configs", "_CONFIGS").upper()],
            kafka.AclPermissionType.ALLOW,
        )
        for acl in acls
        for name in acl["names"]
        for operation in acl["operations"]
    ]
    with kafka.AdminClient({"bootstrap.servers": broker.address}) as admin:
        for created in admin.create_acls(bindings).values():
            created.result(60)


def issue(directory: Path, name, *extensions, signer=None, password=None):
    """Writes NAME.crt and NAME.key."""
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-days", "2", "-subj", f"/CN={name}"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    command += ["-passout", f"pass:{password}"] if password else ["-nodes"]
    command += ["-CA", f"{signer}.crt", "-CAkey", f"{signer}.key"] if signer else []
    command += [f"-addext={extension}" for extension in extensions]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


@contextlib.contextmanager
def secured_broker(directory: Path):
    for authority in ("ca", "other-ca"):
        issue(directory, authority)  # with no key usage, as most guides have it
    issue(directory, "broker", "basicConstraints=CA:FALSE", "subjectAltName=IP:127.0.0.1", signer="ca")
    issue(directory, "admin", "basicConstraints=CA:FALSE", signer="ca", password=KEY_PASSWORD)
    (directory / "broker.pem").write_text(
        (directory / "broker.key").read_text() + (directory / "broker.crt").read_text()
    )
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "ca.crt",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        # The broker reaches itself without a name, as do the clients of its plain and TLS listeners.
        "super.users": "User:ANONYMOUS;User:admin;User:CN=admin",
    }
    modules = "org.apache.kafka.common.security"
    users = " ".join(f'user_{user}="{password}"' for user, password in PASSWORDS.items())
    for listener in ("listener.name.sasl", "listener.name.sasltls", "listener.name.brief"):
        properties[f"{listener}.plain.sasl.jaas.config"] = f"{modules}.plain.PlainLoginModule required {users};"
        for mechanism in ("scram-sha-256", "scram-sha-512"):
            properties[f"{listener}.{mechanism}.sasl.jaas.config"] = f"{modules}.scram.ScramLoginModule required;"
    properties["listener.name.brief.scram-sha-512.connections.max.reauth.ms"] = SESSION_SECONDS * 1000
    # Kafka's own validator takes unsigned tokens, and checks their subject, scope and lifetime.
    properties["listener.name.oauth.sasl.enabled.mechanisms"] = "OAUTHBEARER"
    properties["listener.name.oauth.oauthbearer.connections.max.reauth.ms"] = 3_600_000
    properties["listener.name.oauth.oauthbearer.sasl.jaas.config"] = (
        f"{modules}.oauthbearer.OAuthBearerLoginModule required "
        f'unsecuredLoginStringClaim_sub="admin" unsecuredValidatorRequiredScope="{SCOPE}";'
    )
    with Broker(listeners=LISTENERS, properties=properties, scram_users=PASSWORDS) as broker:
        yield broker
