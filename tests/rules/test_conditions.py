"""The algebra, text and SQL of conditions, without any model."""

import random
import sqlite3
from contextlib import closing
from itertools import pairwise, product

import duckdb
import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core.conditions import Condition
from polars_dm.core.schema import Field
from polars_dm.rules.algebra import intersect_conditions, merge_conditions, simplify_condition
from polars_dm.rules.formatting import format_condition, format_conjunct, format_rule
from polars_dm.rules.sql import build_predicate, check_identifiers, join_terms

NUMERIC = Field('a "x"', pl.Float64(), "continuous")
NOMINAL = Field("k", pl.String(), "nominal")
LEVELS = ["a", "b", "it's", "d", "e"]
VALUES = {
    NUMERIC: pl.Series([None, float("nan"), -float("inf"), float("inf"), *(half / 2 for half in range(-1, 12))]),
    NOMINAL: pl.Series([None, "unseen", *LEVELS]),
}
parametrize_fields = pytest.mark.parametrize("field", list(VALUES), ids=lambda field: field.kind)


def make_conditions(field, count=25):
    rng, conditions = random.Random(0), []
    for _ in range(count):
        missing = rng.random() < 0.5
        if field is NOMINAL:
            levels = tuple(rng.sample(LEVELS, rng.randint(0, 5)))
            conditions.append(Condition(field, levels=levels, negated=rng.random() < 0.5, missing=missing))
        else:
            bounds = [None, *sorted(rng.sample([0.0, 1.0, 2.5, 4.0, 5.0], rng.randint(0, 4))), None]
            intervals = tuple(pairwise(bounds))[rng.randint(0, 1) :: 2]
            conditions.append(Condition(field, intervals, missing=missing))
    return conditions


@parametrize_fields
def test_intersection_matches_the_values_that_both_match(field):
    matches = {condition: condition.match_values(VALUES[field]) for condition in make_conditions(field, 15)}
    for left, right in product(matches, repeat=2):
        expected = [first and second for first, second in zip(matches[left], matches[right], strict=True)]
        assert intersect_conditions(left, right).match_values(VALUES[field]) == expected


def test_merging_gives_one_condition_per_field():
    level = Condition(NOMINAL, levels=("a",))
    conditions = [Condition(NUMERIC, ((1, None),)), level, Condition(NUMERIC, ((None, 4),))]
    assert merge_conditions(conditions) == [Condition(NUMERIC, ((1, 4),)), level]


@pytest.mark.parametrize("has_missing", [False, True])
def test_simplification_is_equivalent_on_training_values(has_missing):
    values = pl.Series(LEVELS + [None] * has_missing)
    for condition in make_conditions(NOMINAL):
        simplified = simplify_condition(condition, LEVELS, has_missing=has_missing)
        assert simplified.match_values(values) == condition.match_values(values)
        assert simplified is condition or simplified != condition


def test_simplification_lists_a_short_complement():
    condition = Condition(NOMINAL, levels=tuple(LEVELS[:4]), negated=True, missing=True)
    assert simplify_condition(condition, LEVELS, has_missing=False) == Condition(NOMINAL, levels=("e",))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (Condition(NUMERIC, ((1.0, 2.5),)), r'1 < "a \"x\"" <= 2.5'),
        (Condition(NOMINAL, levels=("a",), negated=True, missing=True), "k != a or missing"),
        (Condition(NOMINAL, levels=("a, b", "c", "d")), 'k in {"a, b", c and 1 more}'),
        (Condition(NOMINAL, negated=True), "k is not missing"),
        (Condition(NOMINAL, missing=True), "k is missing"),
        (Condition(NOMINAL), "k has no possible value"),
    ],
)
def test_condition_text(condition, expected):
    assert format_condition(condition, max_levels=2) == expected


def test_a_rule_parenthesizes_disjunctions():
    conditions = [Condition(NOMINAL, levels=("a",), missing=missing) for missing in (False, True)]
    assert format_rule(map(format_conjunct, conditions)) == "k = a and (k = a or missing)"
    assert format_rule([]) == "always"


@parametrize_fields
@pytest.mark.parametrize("connect", [duckdb.connect, sqlite3.connect], ids=["duckdb", "sqlite"])
def test_sql_predicates_select_the_matching_values(field, connect):
    conditions, values = make_conditions(field), VALUES[field]
    with closing(connect(":memory:")) as database:
        database.execute('CREATE TABLE rows ("a ""x""" DOUBLE)' if field is NUMERIC else "CREATE TABLE rows (k TEXT)")
        database.executemany("INSERT INTO rows VALUES (?)", [[value] for value in values])
        rows = database.execute(f"SELECT {', '.join(map(build_predicate, conditions))} FROM rows").fetchall()
    for condition, matches in zip(conditions, zip(*rows, strict=True), strict=True):
        assert list(map(bool, matches)) == condition.match_values(values)


def test_a_long_chain_stays_within_the_expression_depth_limit():
    with closing(sqlite3.connect(":memory:")) as database:
        assert database.execute(f"SELECT {join_terms('+', ['1'] * 5000)}").fetchone() == (5000,)


def test_only_used_identifiers_must_be_unambiguous():
    check_identifiers(["x"], ["x", "y", "Y"])
    with pytest.raises(pdm.ColumnError, match=r"\['y', 'Y'\]"):
        check_identifiers(["y"], ["x", "y", "Y"])
