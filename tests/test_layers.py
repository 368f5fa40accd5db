import ast
from pathlib import Path

import jaxcap

LAYERS = ["_source", "core", "compiling", "objectives", "numerics", "solvers", "results", "engine"]
LAYERS += ["tasks", "theory", "rules", "experiments", "sweeps", "capacity", "manifolds", "networks"]
LAYERS += ["regression", "decoding", "online"]
LAYERS += ["figures", "_load", "estimators", "cli", "__main__"]
ROOT = Path(jaxcap.__file__).parent


def imported_layers(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "jaxcap":
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


def test_imports_run_one_way():
    files = set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}
    assert len(files) > len(LAYERS)
    for file in files:
        own = LAYERS.index(file.relative_to(ROOT).parts[0].removesuffix(".py"))
        assert all(LAYERS.index(layer) <= own for layer in imported_layers(file)), file


def test_experiments_do_not_import_one_another():
    experiments = {
        "sweeps",
        "capacity",
        "manifolds",
        "networks",
        "regression",
        "decoding",
        "online",
    }
    for own in experiments:
        for file in (ROOT / own).rglob("*.py"):
            assert set(imported_layers(file)) & experiments <= {own}, file
