"""Static rules for the package: layers, import cycles, and which modules may use unstable APIs."""

import ast
import graphlib
import inspect
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import polars_dm as pdm

PACKAGE = Path(pdm.__file__).parent
LAYERS = [
    "core",
    "stats",
    "rules",
    "sql",
    "plot",
    "models",
    "preprocess",
    "workflow",
    "exporters",
    "mining",
    "api",
    "interop",
]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): list(
        ast.walk(ast.parse(path.read_bytes()))
    )
    for path in PACKAGE.rglob("*.py")
}


def iter_imports(module):
    """The qualified name of everything that `module` imports, also lazily or inside a block."""
    for node in MODULES[module]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def find_dependencies(module):
    names = (name if name in MODULES else name.rpartition(".")[0] for name in iter_imports(module))
    return set(names) & MODULES.keys()


def iter_attributes(module):
    return (node for node in MODULES[module] if isinstance(node, ast.Attribute))


def is_unstable(member):
    """Whether the docstring of a Polars function marks the function itself, and not a parameter."""
    return "**unstable**" in (inspect.getdoc(member) or "").partition("\nParameters\n")[0]


def find_unstable_methods():
    """The method names that are unstable on every class that has them, so that the name identifies a call."""
    namespaces = [type(getattr(pl.first(), name)) for name in pl.Expr._accessors if name != "dm"]
    unstable, stable = set(), {*dir(dict), *dir(set)}
    for owner in (pl.Expr, pl.Series, pl.DataFrame, pl.LazyFrame, pl.Categories, *namespaces):
        for name, method in inspect.getmembers_static(owner, inspect.isfunction):
            (unstable if is_unstable(method) else stable).add(name)
    return unstable - stable


def test_every_directory_is_a_listed_layer():
    assert {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.glob("*/**/*.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_no_module_imports_a_higher_layer(layer):
    allowed_prefixes = tuple(f"polars_dm.{lower}" for lower in LAYERS[: LAYERS.index(layer) + 1])
    violations = [
        (module, dependency)
        for module in MODULES
        if module.startswith(f"polars_dm.{layer}")
        for dependency in find_dependencies(module)
        if not dependency.startswith(allowed_prefixes)
    ]
    assert violations == []


def test_there_is_no_import_cycle():
    graph = {module: find_dependencies(module) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_only_polars_compat_uses_unstable_polars_apis():
    functions = {name for name, member in vars(pl).items() if inspect.isfunction(member) and is_unstable(member)}
    methods = find_unstable_methods()

    def list_uses(module):
        calls = [node.func for node in MODULES[module] if isinstance(node, ast.Call)]
        return [
            *(name for name in iter_imports(module) if name.startswith(("polars._", "polars.io"))),
            *(node.attr for node in calls if isinstance(node, ast.Attribute) and node.attr in methods),
            *(
                node.attr
                for node in iter_attributes(module)
                if node.attr in functions and ast.unparse(node.value) == "pl"
            ),
        ]

    uses = {module: names for module in MODULES if (names := list_uses(module))}
    assert {"concat_arr", "row_index", "collect_batches"} <= set(uses.pop("polars_dm.core.polars_compat"))
    assert uses == {}


def test_only_jit_uses_private_numba_apis():
    """Any other module gets its decorators from `jit`, and may only define intrinsics."""
    public_prefixes = ("numba.extending.", "numba.types")
    modules = {
        module
        for module in MODULES
        for name in iter_imports(module)
        if name.partition(".")[0] == "numba" and not name.startswith(public_prefixes)
    }
    assert {".".join(module.split(".")[:3]) for module in modules} == {"polars_dm.core.jit"}


def test_only_core_and_interop_branch_on_the_kind_of_source():
    def is_branch(node):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
            return any(name in ast.unparse(node.args[1]) for name in ("FrameSource", "LocalPartitionSet"))
        return isinstance(node, ast.Attribute) and node.attr == "is_lazy"

    modules = [module for module in MODULES if not module.startswith(("polars_dm.core", "polars_dm.interop"))]
    assert [module for module in modules if any(map(is_branch, MODULES[module]))] == []


def test_importing_the_package_registers_every_tag():
    """A tag in a lazily imported module would be unknown to `load` in a new process."""
    tag_count = sum(
        any(keyword.arg == "tag" for keyword in node.keywords)
        for nodes in MODULES.values()
        for node in nodes
        if isinstance(node, ast.ClassDef)
    )
    script = "from polars_dm.core.serialization import Serializable; print(len(Serializable._classes_by_tag))"
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE.parent)) == tag_count
