"""Importing some modules of a library, without all the others that its `__init__` names."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec


def defer_package(name: str) -> None:
    """Its `__init__` runs only once something that it defines is wanted, as it may be by a plug-in."""
    if name in sys.modules:
        return
    spec = find_spec(name)
    assert spec is not None
    package = sys.modules[name] = module_from_spec(spec)

    def find(attribute: str) -> object:
        if find_spec(f"{name}.{attribute}"):
            return import_module(f"{name}.{attribute}")
        if attribute == "__version__":  # a module that is half imported asks for it, and `__init__` needs that whole
            return import_module("importlib.metadata").version(name)
        del package.__getattr__
        assert spec.loader is not None
        spec.loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = find
