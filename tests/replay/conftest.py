from tests.runtime.conftest import compiled, kafka  # noqa: F401
