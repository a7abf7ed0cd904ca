import os
import signal
import tempfile

pytest_plugins = ["allotd.testing"]

# The same broker on every machine, whether or not it has a container engine. tests/containers runs the other way.
os.environ.setdefault("ALLOTD_TEST_KAFKA", "maven")

# Commands that a test gives no address must not find the `allotd dev` of whoever runs the tests.
_state = tempfile.TemporaryDirectory(prefix="allotd-state-")
os.environ["XDG_STATE_HOME"] = _state.name

# A run in the background ignores Ctrl-C and hang-ups, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# These need root and more tools, or many minutes, so they run only when named.
collect_ignore = ["containers", "kubernetes", "installs", "languages", "outages", "systemd"]


def pytest_configure(config):
    config.addinivalue_line("markers", "integration: uses the broker of allotd.testing, directly or through a fixture")


def pytest_itemcollected(item):
    if "allotd_brokers" in getattr(item, "fixturenames", ()):
        item.add_marker("integration")
