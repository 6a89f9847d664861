"""The wheel is whole, and the metadata and the imports agree."""

import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pliant.cli.probes import MODULES

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
SOURCES = sorted((ROOT / "src/pliant").rglob("*.py"))
# Each is only imported by someone who wants its extra.
MODULES_OF_EXTRAS = (
    "pliant.planning.environment",
    "pliant.tasks.environment",
    "pliant.kernels.gpu",
    "pliant.splats.on_gpu",
)


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements} - {"pliant"}


NEEDED = names(PROJECT["dependencies"])
EXTRAS = {extra: names(each) for extra, each in PROJECT["optional-dependencies"].items()}
OPTIONAL = set().union(*(each for extra, each in EXTRAS.items() if extra not in ("benchmarks", "dev")))


@pytest.fixture(scope="module")
def libraries():
    """The installed distributions that give each top-level module."""
    found = {
        module: set(map(canonicalize_name, each))
        for module, each in metadata.packages_distributions().items()
    }
    # Its wheel holds no module, and only depends on the wheels that do.
    found["mujoco"].add("mujoco")
    return found


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "from_extra":
            yield re.match(r"f?'(\w*)", ast.unparse(node.args[0]))[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel", reason="`make install` brings hatchling")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = [
        path
        for path in (ROOT / "src/pliant").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    ]
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
        assert any(name.endswith("/LICENSE") for name in archive.namelist())
    assert held == {path.relative_to(ROOT / "src").as_posix() for path in files}
    assert {"pliant/py.typed", "pliant/report/player.js"} <= held


def test_every_used_library_is_declared_and_every_declared_one_used(libraries):
    used = {name.partition(".")[0] for path in SOURCES for name in imported_by(path)}
    # A checkpoint runs in the environment that trained it, which has lerobot.
    used -= {"pliant", "compression", "lerobot", *sys.stdlib_module_names}
    used.add("collada")  # trimesh imports it to read a robot's .dae meshes
    assert {module for module in used if not libraries[module] & (NEEDED | OPTIONAL)} == set()
    assert (NEEDED | OPTIONAL) - set().union(*(libraries[module] for module in used)) == set()
    assert set(MODULES) <= NEEDED


def test_every_module_imports_without_the_extras(libraries):
    unwanted = set().union(*EXTRAS.values()) - NEEDED
    blocked = [module for module, each in libraries.items() if each & unwanted]
    dotted = (".".join(path.relative_to(ROOT / "src").with_suffix("").parts) for path in SOURCES)
    modules = [name.removesuffix(".__init__") for name in dotted]
    modules = [name for name in modules if not name.startswith((*MODULES_OF_EXTRAS, "pliant.__main__"))]
    assert {"warp", "viser", "transformers", "pxr"} <= set(blocked)
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); list(map(__import__, {modules}))"
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr


def test_the_pins_the_makefile_and_the_docs_know_every_library_and_extra():
    pinned = names(re.findall(r"^\w.*", (ROOT / "constraints.txt").read_text("utf-8"), re.MULTILINE))
    assert NEEDED.union(*EXTRAS.values()) <= pinned
    assert f".[{','.join(sorted(EXTRAS))}]" in (ROOT / "Makefile").read_text("utf-8")
    for page, expected in (("licences", NEEDED | OPTIONAL), ("installing", set(EXTRAS))):
        assert expected <= set(
            re.findall(r"`([\w-]+)`", (ROOT / f"docs/reference/{page}.md").read_text("utf-8"))
        )
