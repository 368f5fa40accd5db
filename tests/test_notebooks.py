"""Building the manual runs the notebooks. These tests cover their first cell and their imports."""

import ast
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest

import jaxcap

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


@each_notebook
def test_it_imports_only_public_modules(path):
    nodes = list(ast.walk(ast.parse("\n".join(code_cells(path)))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    public = {"jaxcap", "jaxcap.estimators", *(f"jaxcap.{name}" for name in jaxcap.__all__)}
    assert {module for module in modules if module.startswith("jaxcap")} <= public


def test_all_start_with_the_same_cell():
    assert [code_cells(path)[0] for path in NOTEBOOKS] == [code_cells(NOTEBOOKS[0])[0]] * len(
        NOTEBOOKS
    )


def commands_of_first_cell(monkeypatch, source, is_installed):
    commands, packages = [], list(metadata.distributions())
    if not is_installed:
        packages = [package for package in packages if package.name != "jaxcap"]

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(metadata, "distributions", lambda: packages)
    monkeypatch.setattr(subprocess, "run", run)
    exec(code_cells(NOTEBOOKS[0])[0].replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
    return commands


def test_the_first_cell_leaves_an_installed_copy_alone(monkeypatch):
    assert commands_of_first_cell(monkeypatch, "file:///jaxcap", is_installed=True) == []


def test_the_first_cell_asks_for_a_source(monkeypatch):
    with pytest.raises(RuntimeError, match="set SOURCE"):
        commands_of_first_cell(monkeypatch, "", is_installed=False)


def test_on_colab_the_first_cell_asks_for_the_wheel(monkeypatch):
    files = SimpleNamespace(upload=lambda: {"jaxcap-0.3.0-py3-none-any (1).whl": b"a wheel"})
    monkeypatch.setitem(sys.modules, "google", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(files=files))
    (command,) = commands_of_first_cell(monkeypatch, "", is_installed=False)
    (wheel,) = Path().glob("*.whl")
    assert (wheel.name, wheel.read_bytes()) == ("jaxcap-0.3.0-py3-none-any.whl", b"a wheel")
    assert wheel.name in command


@pytest.mark.parametrize(
    ("source", "target"), [("file:///jaxcap", "git+file:///jaxcap"), ("my.whl", "my.whl")]
)
def test_the_first_cell_installs_without_moving_jax(monkeypatch, source, target):
    (command,) = commands_of_first_cell(monkeypatch, source, is_installed=False)
    assert {target, *(f"{n}=={metadata.version(n)}" for n in ("jax", "jaxlib"))} <= set(command)
