import json
import logging

import pytest
import structlog
from click.testing import CliRunner

from allotd.cli.main import main
from allotd.testing import ScratchPool
from tests.security.issuer import Issuer
from tests.security.secured import PASSWORDS, grant, secured_broker


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return tmp_path_factory.mktemp("certificates")


@pytest.fixture(scope="package")
def broker(certificates):
    with secured_broker(certificates) as broker:
        yield broker


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def pool(broker, tmp_path):
    """Its own methods use the plain listener, which may do anything."""
    with ScratchPool(broker.address, tmp_path) as pool:
        yield pool


@pytest.fixture
def allotd(monkeypatch):
    """Runs a command in this process, which spares loading the kernels for each."""
    for logger in (logging.root, logging.getLogger("aiokafka")):
        monkeypatch.setattr(logger, "handlers", [])
        monkeypatch.setattr(logger, "level", logger.level)
    logging_before = structlog.get_config()
    yield lambda *arguments, env: CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
    structlog.configure(**logging_before)


@pytest.fixture
def closed_topics():
    """The ends of the names of the topics for which `login` grants nothing. A test may have it as a parameter."""
    return ()


@pytest.fixture
def login(broker, pool, allotd, closed_topics):
    """The environment of a role, in a pool that has its topics and the documented ACLs."""

    def login(role):
        address = {"ALLOTD_BROKERS": broker.address_of("SASL"), "ALLOTD_POOL": pool.name}
        return address | {"ALLOTD_SASL_USERNAME": role, "ALLOTD_SASL_PASSWORD": PASSWORDS[role]}

    created = allotd("topics", "--create", "--json", env=login("admin"))
    assert created.exit_code == 0
    acls = json.loads(created.stdout)["acls"]
    for acl in acls:
        acl["names"] = [name for name in acl["names"] if not name.endswith(closed_topics)]
    grant(broker, acls)
    return login
