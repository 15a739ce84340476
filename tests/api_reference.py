"""Write docs/api.md from the docstrings.

python -m tests.api_reference
"""

import inspect
import re
from functools import cached_property
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import polars_dm as pdm
from polars_dm.api.namespaces import ExprNamespace, FrameNamespace
from polars_dm.core.step import FittedStep
from polars_dm.interop import sklearn
from polars_dm.preprocess.reduction.pca import Projection

PAGE_PATH = Path(__file__).parents[1] / "docs" / "api.md"

INTRODUCTION = """# API reference

Generated from the docstrings by `python -m tests.api_reference`. The examples assume `import polars as pl`
and `import polars_dm as pdm`. A method marked *Recipe* is also a method of `pdm.Recipe`.
"""


class Entry(NamedTuple):
    title: str
    subject: object
    doc: str
    in_recipe: bool = False

    @property
    def is_function(self):
        return inspect.isfunction(self.subject)


def get_own_docstring(subject):
    doc = inspect.cleandoc(subject.__doc__ or "")
    # A dataclass without a docstring is given its signature.
    return "" if inspect.isclass(subject) and doc.startswith(f"{subject.__name__}(") else doc


def iter_member_entries(owner, prefix, inherited_names=(), recipe_methods=()):
    for name in sorted(set(dir(owner)) - set(inherited_names)):
        member = inspect.getattr_static(owner, name)
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property | cached_property)):
            yield Entry(f"{prefix}.{name}", member, get_own_docstring(member), name in recipe_methods)


def build_entry(subject, prefix=""):
    return Entry(prefix + subject.__name__, subject, get_own_docstring(subject))


def list_class_entries(owner, inherited_names=()):
    return [build_entry(owner), *iter_member_entries(owner, owner.__name__, inherited_names)]


def build_sections():
    exported = [getattr(pdm, name) for name in pdm.__all__]
    classes = list(filter(inspect.isclass, exported))
    models = [cls for cls in classes if issubclass(cls, pdm.Model) and cls is not pdm.Model]
    adapters = [
        cls
        for name, cls in vars(sklearn).items()
        if inspect.isclass(cls) and cls.__module__ == sklearn.__name__ and not name.startswith("_")
    ]
    return {
        "Functions": [build_entry(function, "pdm.") for function in filter(inspect.isfunction, exported)],
        "Frames": list(iter_member_entries(FrameNamespace, "frame.dm", recipe_methods=dir(pdm.Recipe))),
        "Expressions": list(iter_member_entries(ExprNamespace, "expr.dm")),
        "Recipes and pipelines": list_class_entries(pdm.Recipe, dir(FrameNamespace)) + list_class_entries(pdm.Pipeline),
        "Models": [
            *list_class_entries(pdm.Model),
            *(entry for model in models for entry in list_class_entries(model, dir(pdm.Model))),
        ],
        "Other results": [
            *list_class_entries(pdm.Evaluation),
            *list_class_entries(pdm.Tuning),
            *list_class_entries(pdm.Hierarchy),
            *list_class_entries(Projection, dir(FittedStep)),
        ],
        "Clusters": list_class_entries(pdm.Shards),
        "scikit-learn adapters": list(map(build_entry, adapters)),
        "Errors": [build_entry(cls) for cls in classes if issubclass(cls, pdm.DmError)],
    }


def format_signature(entry):
    """The signature with its defaults. Types are left to the editor."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(entry.subject).parameters.values()
        if parameter.name != "self"
    ]
    return entry.title + str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")


def format_docstring(doc):
    """A NumPy-style docstring: examples become a code block, and other sections a list."""
    summary, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", doc, flags=re.MULTILINE)
    blocks = [summary.strip()]
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        # A term starts at each unindented line, and its description may have several paragraphs.
        entries = [entry.partition("\n") for entry in re.split(r"\n(?=\S)", body.strip())]
        if heading == "Examples":
            blocks.append(f"```pycon\n{dedent(body).strip()}\n```")
            continue
        if heading != "Parameters":
            blocks.append(f"{heading}:")
        items = [f"- `{term}`: {' '.join(description.split())}" for term, _, description in entries]
        blocks.append("\n".join(items) if all(description.strip() for *_, description in entries) else body.strip())
    return "\n\n".join(filter(None, blocks))


def render_page():
    blocks, sections = [INTRODUCTION.strip()], build_sections()
    index = ["| Section | Entries |", "|---|---|"]
    for heading, entries in sections.items():
        links = [
            f"[{entry.title.split('dm.')[-1]}](#{entry.title.replace('.', '').lower()})"
            for entry in entries
            if inspect.isclass(entry.subject) or "dm." in entry.title
        ]
        index.append(f"| {heading} | {', '.join(links)} |")
    blocks.append("\n".join(index))
    for heading, entries in sections.items():
        blocks.append(f"## {heading}")
        for entry in entries:
            blocks.append(f"### {entry.title}")
            if entry.is_function or entry.subject is pdm.Shards:
                blocks.append(f"`{format_signature(entry)}`" + " · *Recipe*" * entry.in_recipe)
            blocks.append(format_docstring(entry.doc))
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), "utf-8")
