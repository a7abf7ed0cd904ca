import os

pytest_plugins = ["allotd.testing"]

# The same broker on every machine, whether or not it has a container engine. tests/containers runs the other way.
os.environ.setdefault("ALLOTD_TEST_KAFKA", "maven")
