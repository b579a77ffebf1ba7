"""Declared against imported dependencies, and serving with only the service image's packages."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import distribution, packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from typer.testing import CliRunner

from mgat.cli.main import COMMANDS, app
from tests.support.homes import ROOT
from tests.support.processes import Service
from tests.support.shops import get_recommended_ids, load_live_state

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [
    ROOT / package for package in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
]
INDIRECT_IMPORTS = {"psycopg": "SQLAlchemy", "onnxscript": "torch", "tzdata": "zoneinfo"}


def iter_imported_modules():
    for file in (file for package in PACKAGES for file in package.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.split(".")[0]


def test_imports_match_declared_dependencies():
    owners = packages_distributions()
    third_party = (
        set(iter_imported_modules())
        - sys.stdlib_module_names
        - {package.name for package in PACKAGES}
    )
    imported = {canonicalize_name(owners[module][0]) for module in third_party}
    declared = {Requirement(line).name for line in PROJECT["project"]["dependencies"]}
    assert imported | set(INDIRECT_IMPORTS) == declared


def read_excludes():
    return set((ROOT / "service/excludes.txt").read_text().splitlines())


def link_with_dependencies(requirement, site, seen):
    """Symlink the installed files of `requirement` and its dependencies into `site`."""
    extras = {"", *requirement.extras}
    if (key := (canonicalize_name(requirement.name), frozenset(extras))) in seen:
        return
    seen.add(key)
    installed = distribution(requirement.name)
    for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
        if not (site / name).exists():
            (site / name).symlink_to(installed.locate_file(name))
    for dependency in map(Requirement, installed.requires or []):
        if not dependency.marker or any(
            dependency.marker.evaluate({"extra": extra}) for extra in extras
        ):
            link_with_dependencies(dependency, site, seen)


def test_the_service_runs_without_the_packages_of_training(shop_store, tmp_path):
    site, seen = tmp_path / "site", set()
    (site / "mgat-0.dist-info").mkdir(parents=True)
    (site / "mgat-0.dist-info" / "METADATA").write_text("Name: mgat\nVersion: 0")
    for dependency in map(Requirement, PROJECT["project"]["dependencies"]):
        if dependency.name not in read_excludes() and (
            not dependency.marker or dependency.marker.evaluate()
        ):
            link_with_dependencies(dependency, site, seen)
    assert not {name for name, _ in seen} & {"torch", "lightgbm", "implicit", "matplotlib"}

    paths = os.pathsep.join(map(str, [site, *(package.parent for package in PACKAGES)]))
    service = Service(shop_store.settings.home, PYTHONPATH=paths)
    service.command.insert(1, "-S")  # No site-packages.
    state = load_live_state(shop_store)
    with service as api:
        for model in state.manifest.models:
            assert api.items("1", model=model) == get_recommended_ids(state, ["1"], model=model)[0]
        assert len(api.get("/items/1/similar")["items"]) == 10
        assert api.get("/users/1/events")["events"]
        api.send("DELETE", "/users/1")
    command = [*service.command[:4], "train"]
    result = subprocess.run(command, env=service.options["env"], capture_output=True, text=True)
    assert "which is not installed here" in result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_documented(command):
    manual = "".join(file.read_text() for file in (ROOT / "docs").glob("*.md"))
    result = CliRunner().invoke(app, [command, "--help"])
    assert result.exit_code == 0
    assert f"mgat {command}" in manual
    spellings = re.findall(r"^  (--[\w-]+(?: / --[\w-]+)?)", result.output, re.MULTILINE)
    spellings.remove("--help")
    assert not [names for names in spellings if not re.search(names.replace(" / ", "|"), manual)]
