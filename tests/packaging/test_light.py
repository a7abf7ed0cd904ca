"""The light wheel, on links to the libraries that it declares and no others. `make installs` installs it with pip."""

import os
import sys
import tomllib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from allotd.cli.main import COMMANDS, NEED_ENGINE
from tests.packaging.installation import ROOT, files_in
from tests.packaging.light import ADVICE, MOST_BYTES, run

FULL, LIGHT = (tomllib.loads((home / "pyproject.toml").read_text())["project"] for home in (ROOT, ROOT / "client"))


def needed_by(requirements):
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            library = distribution(requirement.name)
            yield library
            yield from needed_by(library.requires or [])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("light")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT / "client", cwd=home)
    with zipfile.ZipFile(home / f"allotd_client-{FULL['version']}-py3-none-any.whl") as wheel:
        wheel.extractall(home / "site")
    tops = {
        file.parts[0]: library.locate_file(file.parts[0])
        for library in needed_by(LIGHT["dependencies"])
        for file in library.files
        if file.parts[0] not in ("..", "__pycache__")
    }
    for name, path in tops.items():
        (home / "site" / name).symlink_to(path)
    return home / "site"


def python(site, *words, status=0):
    """`-S` leaves out the libraries of the tests."""
    return run(sys.executable, "-S", *words, status=status, cwd=site.parent, env=os.environ | {"PYTHONPATH": str(site)})


def test_it_asks_for_the_same_versions_as_the_full_wheel():
    offered = {*FULL["dependencies"], *(each for extra in FULL["optional-dependencies"].values() for each in extra)}
    assert set(LIGHT["dependencies"]) < set(FULL["dependencies"])
    assert {each for extra in LIGHT["optional-dependencies"].values() for each in extra} <= offered
    assert (LIGHT["requires-python"], LIGHT["scripts"]) == (FULL["requires-python"], FULL["scripts"])


def test_it_has_the_files_of_the_full_wheel_and_is_small(site):
    assert files_in(site / "allotd") == files_in(ROOT / "worker/allotd")
    files = (Path(folder, name) for folder, _, names in os.walk(site, followlinks=True) for name in names)
    assert sum(file.stat().st_size for file in files) < MOST_BYTES


def test_the_libraries_for_programs_and_every_command_that_needs_no_engine_load(site):
    modules = ["client", "executor", "agent.supervisor"]
    modules += [f"cli.{command.module}" for name, command in COMMANDS.items() if name not in NEED_ENGINE]
    assert python(site, "-c", "\n".join(f"import allotd.{module}" for module in modules)) == ""


def test_what_needs_the_engine_says_what_to_install(site):
    assert f"`allotd dev` {ADVICE}" in python(site, "-m", "allotd", "dev", "--page-port", "1", status=2)
    assert ADVICE in python(site, "-m", "allotd", "status", "--file", ROOT / "examples/quotas.jsonl", status=2)
    usable, lacking = python(site, "-m", "allotd", "--help").split("Commands that need the full allotd:")
    assert "  submit " in usable and "  simulate " not in usable
    assert set(lacking.replace(",", " ").split()) == NEED_ENGINE


def test_an_oauth_login_says_what_to_install(site):
    program = """
from allotd.connection import Connection
from allotd.kafka.login import CannotRunError, security_arguments
login = {"sasl_username": "a", "sasl_password": "b", "sasl_oauth_token_url": "https://127.0.0.1/token"}
try:
    security_arguments(Connection("127.0.0.1:9092", tls=True, **login))
except CannotRunError as error:
    print(error)
"""
    assert "`pip install aiohttp`" in python(site, "-c", program)
