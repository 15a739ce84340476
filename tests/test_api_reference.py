import dataclasses
import inspect
import re

import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core.serialization import Serializable
from tests.api_reference import PAGE_PATH, build_sections, format_docstring, iter_member_entries, render_page

ENTRIES = [entry for entries in build_sections().values() for entry in entries]
PUBLIC_CLASSES = [
    cls for name in pdm.__all__ if inspect.isclass(cls := getattr(pdm, name)) and not issubclass(cls, pdm.DmError)
]


def test_the_page_is_current():
    assert PAGE_PATH.read_text("utf-8") == render_page(), "Run: python -m tests.api_reference"


def test_everything_public_is_described():
    assert [entry.title for entry in ENTRIES if not entry.doc] == []


def test_every_public_method_has_an_example():
    assert [entry.title for entry in ENTRIES if entry.is_function and ">>> " not in entry.doc] == []


def test_every_option_of_a_frame_method_is_described():
    missing = [
        f"{entry.title}({name})"
        for entry in build_sections()["Frames"]
        for name in list(inspect.signature(entry.subject).parameters)[1:]
        if not re.search(rf"^(\w+, )*\**{name}(, \w+)*$", entry.doc, re.MULTILINE)
    ]
    assert missing == []


def test_a_docstring_becomes_markdown():
    doc = "Do it.\n\nParameters\n----------\na, b\n    One\n    two.\n\nExamples\n--------\n>>> 1\n1"
    assert format_docstring(doc) == "Do it.\n\n- `a, b`: One two.\n\n```pycon\n>>> 1\n1\n```"


def test_no_part_of_a_parameter_description_is_dropped():
    doc = "Parameters\n----------\nmethod\n    One.\n\n    Two.\nk\n    Three."
    assert format_docstring(doc) == "- `method`: One. Two.\n- `k`: Three."


def list_undocumented_members(cls, names):
    """The public `names` that are not a saved field, an entry with an example, or in the class docstring."""
    documented = {field.name for field in dataclasses.fields(cls)} if issubclass(cls, Serializable) else set()
    for entry in iter_member_entries(cls, cls.__name__):
        if ">>> " in entry.doc or (entry.doc and not entry.is_function):
            documented.add(entry.title.rpartition(".")[2])
    for term in re.findall(r"^(\w+(?:, \w+)*)\n +\S", inspect.getdoc(cls), re.MULTILINE):
        documented.update(term.split(", "))
    return sorted(name for name in set(names) - documented if not name.startswith("_"))


@pytest.mark.parametrize("cls", PUBLIC_CLASSES, ids=lambda cls: cls.__name__)
def test_public_class_has_only_documented_members(cls):
    assert list_undocumented_members(cls, dir(cls)) == []


def test_public_object_has_only_documented_attributes():
    frame = pl.DataFrame({"x": [1, 2, 8, 9], "k": list("uvuv"), "y": list("aabb")})
    recipe = pdm.Recipe().impute("x").bayes_fit("y")
    pipeline = recipe.fit(frame)
    for instance in (recipe, pipeline, pipeline.model, frame.dm.evaluate(pipeline), frame.dm.hierarchy(["k", "y"])):
        assert list_undocumented_members(type(instance), dir(instance)) == [], type(instance)


def test_every_saved_model_class_is_exported():
    models = {cls for cls in Serializable._classes_by_tag.values() if issubclass(cls, pdm.Model)}
    assert {cls for cls in models if cls.__module__.startswith("polars_dm.")} == {
        cls for cls in PUBLIC_CLASSES if issubclass(cls, pdm.Model) and cls is not pdm.Model
    }
