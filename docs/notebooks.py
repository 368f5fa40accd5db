"""A hook of mkdocs that runs every notebook, and adds it to the site with its output.

The build fails if a notebook raises, prints to stderr or draws nothing.
"""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nbformat
from latex2mathml.converter import convert
from mkdocs.structure.files import File
from nbclient import NotebookClient
from nbconvert import MarkdownExporter

NOTEBOOKS = sorted(
    (Path(__file__).parents[1] / "notebooks").glob("*.ipynb"),
    key=lambda path: int(path.name.split("-")[0]),
)


def on_config(config: Any) -> None:
    config["nav"].append({"Notebooks": [f"notebooks/{path.stem}.md" for path in NOTEBOOKS]})


def on_files(files: Any, config: Any) -> None:
    with ThreadPoolExecutor(2) as pool:
        for parts in pool.map(executed, NOTEBOOKS):
            for name, content in parts.items():
                files.append(File.generated(config, f"notebooks/{name}", content=content))


def executed(path: Path) -> dict[str, str | bytes]:
    """The page and its pictures, by their file names."""
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": folder}})
        notebook = client.execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    if errors := [output.text for output in outputs if output.get("name") == "stderr"]:
        raise RuntimeError(f"{path.name} printed to stderr: {errors}")
    del notebook.cells[0]  # it only installs jaxcap
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = re.sub(r"(\$\$?)(.+?)\1", as_mathml, cell.source, flags=re.DOTALL)
        if "outputs" in cell:  # a progress bar redraws itself with carriage returns
            cell.outputs = [each for each in cell.outputs if "\r" not in each.get("text", "")]
    page, resources = MarkdownExporter().from_notebook_node(notebook, {"unique_key": path.stem})
    if not resources["outputs"]:
        raise RuntimeError(f"{path.name} drew nothing")
    return {f"{path.stem}.md": page, **resources["outputs"]}


def as_mathml(formula: re.Match[str]) -> str:
    """Browsers draw that by themselves, so the site loads no script from elsewhere."""
    return convert(formula[2], display="block" if formula[1] == "$$" else "inline")
