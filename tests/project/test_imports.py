"""The architecture: who may import whom. Imports inside functions and for type checkers count too."""

import ast
import functools
import importlib.util
import subprocess
import sys
from pathlib import Path

import pyomo_sip

ROOT = Path(__file__).parents[2]
LAYER, SMOOTHING = ROOT / "pyomo_sip", ROOT / "models" / "optimal_smoothing"
# `interface` reads the components of `modeling`, so it stands above it.
DOWNWARD = [
    "__init__",
    "interface",
    "modeling",
    "duality",
    "methods",
    "search",
    "backends",
    "program",
    "domains",
    "functions",
    "arrays",
    "errors",
]


@functools.cache
def uses(package):
    """Each file below the package, with each dotted name that it imports or reads from an imported module."""
    files, found = sorted(package.rglob("*.py")), []
    assert files
    for path in files:
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        home, names, modules = ".".join(path.parent.relative_to(package.parent).parts), set(), {}
        for node in nodes:
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
                modules |= {alias.asname or alias.name: alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), home)
                names |= {f"{source}.{alias.name}" for alias in node.names}
        for node in nodes:
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
                names.add(f"{modules[node.value.id]}.{node.attr}")
        found += [(path.relative_to(package).as_posix(), name) for name in sorted(names)]
    return found


def uses_of(library, package):
    return [(file, name) for file, name in uses(package) if name.split(".")[0] == library]


def folder(file):
    return file.split("/")[0].removesuffix(".py")


def test_every_folder_has_a_place_in_the_order():
    assert {folder(path.relative_to(LAYER).as_posix()) for path in LAYER.rglob("*.py")} == set(DOWNWARD)


def test_imports_run_only_downward():
    upward = [
        (file, name)
        for file, name in uses_of("pyomo_sip", LAYER)
        if f"{name}.".split(".")[1] not in DOWNWARD[DOWNWARD.index(folder(file)) :]
    ]
    assert upward == []


def test_only_the_edges_of_the_layer_know_pyomo():
    knowing = {file if folder(file) == "backends" else folder(file) for file, _ in uses_of("pyomo", LAYER)}
    assert knowing == {"modeling", "interface", "backends/pyomo.py"}


def test_importing_the_layer_loads_no_extra():
    script = "import sys, pyomo_sip; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    extras = {"torch", "tqdm", "matplotlib", "distributed", "optimal_smoothing"}
    assert set(loaded.split()) & {"pyomo", *extras} == {"pyomo"}


def test_smoothing_uses_only_what_the_layer_exports():
    exported = {"pyomo_sip", *(f"pyomo_sip.{name}" for name in pyomo_sip.__all__)}
    used = uses_of("pyomo_sip", SMOOTHING)
    assert "pyomo_sip.solve" in {name for _, name in used}
    assert [(file, name) for file, name in used if name not in exported] == []


def test_case_studies_use_only_what_the_packages_export():
    for library in ("pyomo_sip", "optimal_smoothing"):
        exported = {library, *(f"{library}.{name}" for name in importlib.import_module(library).__all__)}
        assert [use for use in uses_of(library, ROOT / "case_studies") if use[1] not in exported] == []


def test_the_layer_never_imports_smoothing_and_nothing_imports_the_models_folder():
    assert uses_of("optimal_smoothing", LAYER) == []
    for package in (LAYER, SMOOTHING, ROOT / "case_studies", ROOT / "benchmarks"):
        assert uses_of("models", package) == []
