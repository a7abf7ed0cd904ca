from tests.runtime.conftest import compiled  # noqa: F401
