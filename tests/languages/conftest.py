import os
import shutil
from pathlib import Path

import pytest

from tests.languages.tools import ROOT, run


@pytest.fixture(scope="session")
def node_modules():
    """`make languages` installs them."""
    return Path(os.environ["ALLOTD_TEST_NODE_MODULES"])


@pytest.fixture(scope="session")
def go_example(tmp_path_factory):
    """A copy of examples/go, with its types generated."""
    home = tmp_path_factory.mktemp("go")
    shutil.copytree(ROOT / "schemas", home / "schemas")
    example = shutil.copytree(ROOT / "examples/go", home / "examples/go")
    run("go", "generate", cwd=example)
    return example
