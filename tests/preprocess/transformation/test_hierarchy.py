from datetime import date, datetime
from decimal import Decimal
from itertools import combinations

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.conditions import Condition
from polars_dm.core.schema import Field
from tests.support import PartitionedSource, save_and_load

LOCATIONS = pl.DataFrame(
    [
        ("US", "Salem", "OR"),
        ("US", "Salem", "MA"),
        ("US", "Salem", "OR"),
        ("US", "Boston", "MA"),
        ("US", "Boston", None),
        ("US", "Bend", "OR"),
        ("CA", "Banff", "AB"),
        ("CA", "Jasper", "AB"),
        (None, None, None),
    ],
    schema=["country", "city", "state"],
    orient="row",
)
AGES = {"young": 35, "middle-aged": 60, "senior": None}


@pytest.mark.parametrize(
    ("order", "levels"),
    [
        (None, ["city", "state", "country"]),
        (["country", "state", "city"], ["country", "state", "city"]),
        (["state", "city"], ["state", "city", "country"]),
        ([("country", "city"), ("country", "state")], ["country", "city", "state"]),
    ],
)
def test_levels_follow_the_order_and_then_the_counts(order, levels):
    assert LOCATIONS.dm.hierarchy(LOCATIONS.columns, order=order).levels == levels


def test_two_parents_are_reported_and_missing_is_none():
    hierarchy = LOCATIONS.lazy().dm.hierarchy()
    assert hierarchy.conflicts().rows() == [
        ("city", "Salem", "state", "OR", 2),
        ("city", "Salem", "state", "MA", 1),
    ]
    assert repr(hierarchy) == "Hierarchy(city (5) < state (3) < country (2); values with two parents: 1)"
    assert_frame_equal(pdm.dm(PartitionedSource(LOCATIONS)).hierarchy().paths, hierarchy.paths)


def test_any_name_and_dtype_can_be_a_level():
    frame = pl.DataFrame({"^a$": [1, 2, 3, 3], "*": [1, 1, 1, 2]}).with_columns(pl.nth(1).cast(pl.Duration("ms")))
    hierarchy = frame.dm.hierarchy(frame.columns)
    assert repr(hierarchy) == "Hierarchy(^a$ (3) < * (2); values with two parents: 1)"
    assert frame.dm.generalize("^a$", hierarchy, ambiguous="commonest")["^a$"].to_list() == ["1ms"] * 4


def test_explicit_groups_stack_and_may_conflict():
    groups = {"coast": {"west": ["OR", "CA"], "east": ["MA", "OR"]}, "wet": {"yes": ["west", "east"]}}
    hierarchy = LOCATIONS.dm.hierarchy("state", groups=groups)
    assert hierarchy.conflicts()["value"].to_list() == ["OR", "OR"]
    new = pl.DataFrame({"state": ["CA", "AB", "TX", None]})
    assert new.dm.generalize("state", hierarchy, to="wet")["state"].to_list() == ["yes", "other", "other", None]


def test_generalize_checks_ambiguity_only_at_the_requested_level():
    hierarchy = LOCATIONS.dm.hierarchy()
    with pytest.raises(pdm.DataError, match=r"'Salem' of column 'city' has more than one parent, \['OR', 'MA'\]"):
        LOCATIONS.lazy().dm.generalize("city", hierarchy)
    assert (
        LOCATIONS.dm.generalize("city", hierarchy, ambiguous="commonest")["city"][:5].to_list()
        == ["OR"] * 3 + ["MA"] * 2
    )
    assert LOCATIONS.dm.generalize("city", hierarchy, to="country")["city"].equals(LOCATIONS["country"])
    assert LOCATIONS.rename({"city": "born"}).dm.generalize("born", hierarchy, to="country")["born"][0] == "US"


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Float32, pl.Decimal(5, 1)])
def test_numeric_columns_generalize_by_ranges_or_by_lists(dtype, tmp_path):
    frame = pl.DataFrame({"age": [0, 35, 36, 60, 61, None]}).cast(dtype)
    recipe = pdm.Recipe().generalize("age", AGES, suffix="_band").generalize("age", {"round": [0, 60]})
    result = save_and_load(recipe.fit(frame), tmp_path).transform(frame)
    assert result["age_band"].to_list() == ["young", "young", "middle-aged", "middle-aged", "senior", None]
    assert result["age_band"].dtype == pl.Enum(list(AGES))
    assert result["age"].to_list() == ["round", "other", "other", "round", "other", None]


@pytest.mark.parametrize(
    ("values", "bound"),
    [
        (pl.Series([2**60, 2**60 + 1]), 2**60),
        (pl.Series([1, 2]), 1.5),
        (pl.Series([0.1, float("inf")], dtype=pl.Float32), 0.1),
        (pl.Series([Decimal("0.10"), Decimal("0.11")]), 0.1),
        (pl.Series([date(2020, 1, 1), date(2020, 1, 2)]), date(2020, 1, 1)),
        (
            pl.Series([datetime(2020, 1, 1, 9), datetime(2020, 1, 1, 10)]).dt.replace_time_zone("Asia/Tokyo"),
            datetime(2020, 1, 1, 9),
        ),
    ],
)
def test_a_bound_is_exact_and_inclusive(values, bound):
    assert values.to_frame("x").dm.generalize("x", {"lo": bound, "hi": None})["x"].to_list() == ["lo", "hi"]


def test_a_condition_on_concepts_is_restated_on_the_values():
    frame = pl.DataFrame({"age": [1], "s": ["a"]})
    ranges, groups = (
        pdm.Recipe().generalize("age", AGES).generalize("s", {"p": ["a", "b"], "q": ["c"]}).fit(frame).steps
    )
    band = Field("age", pl.Enum(list(AGES)), "ordinal")
    restated = [ranges.invert_condition(Condition(band, levels=pair)).intervals for pair in combinations(AGES, 2)]
    assert restated == [((None, 60),), ((None, 35), (60, None)), ((35, None),)]
    text = Field("s", pl.String(), "nominal")
    assert groups.invert_condition(Condition(text, levels=("p",))) == Condition(text, levels=("a", "b"))
    assert groups.invert_condition(Condition(text, levels=("p",), negated=True)) == Condition(
        text, levels=("a", "b"), negated=True
    )
    assert groups.invert_condition(Condition(text, levels=("p", "other"))) == Condition(
        text, levels=("c",), negated=True
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda dm: dm.hierarchy(order=[("city", "state"), ("state", "city")]), "cycle"),
        (lambda dm: dm.hierarchy("city", order=["city", "state"]), "not among the columns"),
        (lambda dm: dm.hierarchy(order="city"), "list of names"),
        (lambda dm: dm.hierarchy("city", groups={"west": ["Bend"]}), "mapping from a label"),
        (lambda dm: dm.generalize("country", dm.hierarchy()), "no level above"),
        (lambda dm: dm.generalize("n", dm.hierarchy()), "Cast one"),
        (lambda dm: dm.generalize("city", dm.hierarchy(), to="planet"), "coarser levels"),
        (lambda dm: dm.generalize("city", AGES), "'city' is String"),
        (lambda dm: dm.generalize("city", {"west": "Bend"}), "list of values"),
        (lambda dm: dm.generalize("city", {"west": [1]}), "cannot hold"),
        (lambda dm: dm.generalize("n", {"odd": [1.5]}), "cannot hold"),
        (lambda dm: dm.generalize("n", {"a": 2, "b": 1, "c": None}), "ascending"),
        (lambda dm: dm.generalize("n", {"a": 1, "b": 2}), "bound None"),
    ],
)
def test_invalid_options_raise_eagerly(call, message):
    with pytest.raises(pdm.DmError, match=message):
        call(LOCATIONS.with_columns(n=1).lazy().dm)
