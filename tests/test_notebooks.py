import ast
import subprocess
from importlib import metadata
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import jaxcap

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


@pytest.mark.slow
@each_notebook
def test_it_runs_cleanly_and_draws(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = NotebookClient(nbformat.read(path, 4), timeout=200).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []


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


@pytest.mark.parametrize(
    ("source", "target"), [("file:///jaxcap", "git+file:///jaxcap"), ("my.whl", "my.whl")]
)
def test_the_first_cell_installs_without_moving_jax(monkeypatch, source, target):
    (command,) = commands_of_first_cell(monkeypatch, source, is_installed=False)
    assert {target, *(f"{n}=={metadata.version(n)}" for n in ("jax", "jaxlib"))} <= set(command)
