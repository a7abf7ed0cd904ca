import os

pytest_plugins = ["allotd.testing"]

# The same broker on every machine, whether or not it has a container engine. tests/containers runs the other way.
os.environ.setdefault("ALLOTD_TEST_KAFKA", "maven")

# They need root and the container tools, so they run only when named: pytest tests/containers
collect_ignore = ["containers"]


def pytest_configure(config):
    config.addinivalue_line("markers", "integration: uses the broker of allotd.testing, directly or through a fixture")


def pytest_itemcollected(item):
    if "allotd_brokers" in getattr(item, "fixturenames", ()):
        item.add_marker("integration")
