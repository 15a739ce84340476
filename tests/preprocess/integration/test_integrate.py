from datetime import UTC, date, datetime
from statistics import mean, multimode

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_dm as pdm
from tests.support import track_reads

RECORDS = st.lists(st.tuples(*[st.none() | st.integers(0, 3)] * 3), max_size=8)


def resolve_by_brute_force(rule, records):
    """From (side, time, value) records that all have a value."""
    values = [value for *_, value in records]
    if rule in ("left", "right"):
        return min((side != rule, value) for side, _, value in records)[1]
    if rule == "latest":
        return min((1 if time is None else -time, value) for _, time, value in records)[1]
    return {"mean": mean, "min": min, "max": max, "mode": lambda candidates: min(multimode(candidates))}[rule](values)


@pytest.mark.parametrize("rule", ["left", "right", "latest", "mode", "mean", "min", "max"])
@given(left=RECORDS, right=RECORDS)
def test_equals_brute_force(rule, left, right):
    entities = {}
    for index, (side, (key, *rest)) in enumerate([("left", row) for row in left] + [("right", row) for row in right]):
        entities.setdefault((key, index if key is None else 0), []).append((side, *rest))
    expected = []
    for (key, _), records in entities.items():
        non_null = [record for record in records if record[2] is not None]
        sides = [record[0] for record in records]
        conflicts = [name for index, name in ((1, "t"), (2, "v")) if len({r[index] for r in records} - {None}) > 1]
        expected.append(
            (
                key,
                resolve_by_brute_force(rule, non_null) if non_null else None,
                sides.count("left"),
                sides.count("right"),
                conflicts,
            )
        )
    left_frame, right_frame = (
        pl.DataFrame(rows, dict.fromkeys("ktv", pl.Int64), orient="row") for rows in (left, right)
    )
    merged = left_frame.dm.integrate(right_frame, "k", resolve={"v": rule}, order_by="t" if rule == "latest" else None)
    assert merged.drop("t").rows() == expected


def test_stays_lazy_and_takes_any_names_and_types():
    left_frame = pl.DataFrame({"*": [1, 2], "": [float("nan"), 2.0], "^a$": [[1], None], "flag": [True, None]})
    right_frame = pl.DataFrame({"*": [2, 1], "": [3, 1], "^a$": [[5], [7]], "flag": [None, None], "new": ["x", "y"]})
    (left, left_reads), (right, right_reads) = track_reads(left_frame), track_reads(right_frame)
    query = left.dm.integrate(right, "*")
    assert not left_reads and not right_reads
    assert query.collect().rows() == [
        (1, 1.0, [1], True, "y", 1, 1, ["^a$"]),
        (2, 2.0, [5], None, "x", 1, 1, [""]),
    ]


def test_compatible_dtypes_are_cast_to_a_common_dtype():
    left = pl.DataFrame(
        {
            "k": pl.Series(["a"], dtype=pl.Enum(["a"])),
            "day": [date(2024, 1, 1)],
            "n": pl.Series([1], dtype=pl.Int8),
        }
    )
    right = pl.DataFrame({"k": ["a", "b"], "day": [datetime(2024, 1, 1), datetime(2024, 1, 2, 5)], "n": [1, 2**60 + 1]})
    assert left.dm.integrate(right, "k", resolve="error", name=None).equals(right)


def test_a_conflict_can_be_an_error():
    left = pl.LazyFrame({"k": [1, 2], "v": ["a", "b"]})
    with pytest.raises(pdm.DataError, match=r"'v' for 1 .* \{'k': 2\}"):
        left.dm.integrate(pl.DataFrame({"k": [2], "v": ["c"]}), "k", resolve="error").collect()


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ({"id": [1]}, {}, "Pair it"),
        ({"k": ["1"]}, {}, "Cast one"),
        ({"k": [1.0]}, {}, "Cast one"),
        ({"k": [1], "t": [datetime(2024, 1, 1, tzinfo=UTC)]}, {}, "Cast one"),
        ({"k": [1], "id": [1]}, {"match": {"k": "id"}}, "Rename it"),
        ({"k": [1]}, {"resolve": "latest"}, "order_by"),
        ({"k": [1]}, {"resolve": {"t": "mean"}}, "numbers"),
        ({"k": [1]}, {"resolve": "first"}, "one of"),
        ({"k": [1], "merged_left": [1]}, {}, "name="),
    ],
)
def test_errors_come_at_the_call(right, options, message):
    left = pl.LazyFrame({"k": [1], "t": [datetime(2024, 1, 1)]})
    with pytest.raises(pdm.DmError, match=message):
        left.dm.integrate(pl.DataFrame(right), "k", **options)


def test_string_dates_must_sort_chronologically():
    def integrate_latest(days):
        frame = pl.DataFrame({"k": [1, 1], "day": days, "v": [1, 2]})
        return frame.dm.integrate(frame.clear(), "k", resolve="latest", order_by="day")

    assert integrate_latest(["2020-09-01", "2020-10-01"])["v"].item() == 2
    with pytest.raises(pdm.DataError, match="order_by column 'day'"):
        integrate_latest(["9/1/2020", "10/1/2020"])


@pytest.mark.parametrize("record_count", [1, 2])
def test_a_mean_does_not_overflow(record_count):
    frame = pl.DataFrame({"k": 1, "v": [1e308] * record_count})
    assert frame.dm.integrate(frame, "k", resolve="mean")["v"].item() == 1e308


@pytest.mark.parametrize("is_left", [True, False])
def test_a_label_leak_is_detected_after_integration(is_left):
    frame = pl.DataFrame({"k": range(40), "x": [None, None, 1.0, 2.0] * 10, "y": ["a", "b"] * 20})
    imputed, keys = frame.dm.impute_class_mean("x", target="y"), frame.select("k")
    left, right = (imputed, keys) if is_left else (keys, imputed)
    with pytest.raises(pdm.ColumnError, match="leak"):
        left.dm.integrate(right, "k", name=None).dm.cross_validate(pdm.Recipe().tree_fit("y"))
