"""`engine="lazy"` fits the compiled engine's tree by native queries. `test_exactness` has more comparisons."""

import os
import tempfile
from datetime import time
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow.dataset
import pytest
from distributed import Client
from polars.io.plugins import register_io_source

import polars_dm as pdm
from polars_dm.core.hashing import hash_array_with_seed
from polars_dm.models.tree.training.holdout import Fold, count_selected_rows
from polars_dm.models.tree.training.lazy import histogram
from polars_dm.models.tree.training.sort_keys import RESERVED_INTEGER
from tests.models.tree.random_tables import assert_same_tree, make_random_table
from tests.support import PartitionedSource, list_plan_violations, track_reads

CART = {"algorithm": "cart", "max_depth": 3}


def make_weighted_table(seed, row_count, class_count=3):
    """With missing targets, and weights and frequencies that include zeros."""
    rng = np.random.default_rng(seed)
    return make_random_table(seed, row_count, class_count).with_columns(
        pl.when(pl.Series(rng.random(row_count) > 0.05)).then("y"),
        weight=rng.exponential(size=row_count) * (rng.random(row_count) > 0.05),
        rows=rng.integers(0, 6, row_count),
    )


def assert_engines_agree(frame, source=None, **options):
    expected = frame.dm.tree_fit("y", **options)
    actual = pdm.dm(frame.lazy() if source is None else source).tree_fit("y", engine="lazy", **options)
    assert_same_tree(actual, expected)
    for name in ("n_rows", "alpha", "validation_error", "estimated_error"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name)), name
    for left, right in zip(actual.inputs, expected.inputs, strict=True):
        assert (left.missing_rate, left.low, left.high) == (right.missing_rate, right.low, right.high)
        assert left.levels is right.levels is None or left.levels.equals(right.levels)
    return actual


@pytest.mark.parametrize("weights", [{}, {"weight": "weight", "frequency": "rows"}], ids=["unit", "weighted"])
@pytest.mark.parametrize(
    "options",
    [
        {"task": "regress"},
        {"algorithm": "c45"},
        {"algorithm": "c45", "nominal_split": "subset", "prune": "reduced_error", "seed": 3},
        {"algorithm": "id3", "task": "regress", "prune": "reduced_error", "validation": 0.4},
        {"algorithm": "cart", "prune": "cost_complexity", "max_depth": 2},
        {"algorithm": "cart", "max_leaves": 3, "continuous_split": "cluster", "bins": 2},
    ],
    ids=str,
)
def test_partitions_give_the_compiled_tree(options, weights):
    frame = make_weighted_table(len(str(options)), 500, None if "task" in options else 3)
    assert_engines_agree(frame, PartitionedSource(frame), **{"max_depth": 3} | options | weights)


@pytest.mark.parametrize("algorithm", ["cart", "c45"])
def test_a_validation_frame_may_have_unseen_levels_and_classes(algorithm):
    validation = make_random_table(1, 300, 4).with_columns(pl.col("level").replace("v1", "new"))
    options = {"algorithm": algorithm, "prune": "reduced_error", "max_depth": 4}
    assert_engines_agree(make_random_table(0, 400), validation=validation.lazy(), **options)


@pytest.mark.parametrize("max_frequency", [1, 7, 2**12])
@pytest.mark.parametrize(("low", "high"), [(0, 0.3), (0.8, 1)])
def test_a_query_holds_out_the_same_repeats(max_frequency, low, high):
    frequencies = np.random.default_rng(0).integers(1, max_frequency + 1, 200).astype(float)
    expected = count_selected_rows(2**40, frequencies, hash_array_with_seed(np.zeros(1), 5), low, high)
    for invert, counts in ((False, expected), (True, frequencies - expected)):
        frame = pl.LazyFrame({"id": range(200), "rows": frequencies})
        selected = Fold(low, high, 5, invert).select_query_rows(frame, "rows", 2**40, max_frequency).collect()
        assert selected.select("id", "rows").rows() == [(index, count) for index, count in enumerate(counts) if count]


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([-np.inf, -1e308, -5e-324, -0.0, 0.0, 5e-324, np.inf, np.nan, None, *range(1, 400)], strict=False),
        pl.Series([-(2**63), 2**63 - 1, None, *range(2**62, 2**62 + 400)]),
        pl.Series([0, 2**64 - 1, None, *range(2**63 - 200, 2**63 + 200)], dtype=pl.UInt64),
        pl.Series([None, *range(2**100, 2**100 + 400)], dtype=pl.Int128),
        pl.Series([None, *(Decimal(index) / 100 for index in range(400))], dtype=pl.Decimal(10, 2)),
        pl.Series([None, *(Decimal(index) / 100 for index in range(400))], dtype=pl.Decimal(38, 2)),
        pl.Series([None, *range(2**60, 2**60 + 400)]).cast(pl.Datetime("ns", "Europe/Paris")),
        pl.Series([None, *(time(index // 60, index % 60) for index in range(400))]),
        pl.Series([None, *range(400)]).cast(pl.Float16),
        pl.Series([None, *(f"level {index}" for index in range(400))], dtype=pl.Categorical),
    ],
    ids=lambda values: str(values.dtype),
)
@pytest.mark.parametrize("algorithm", ["cart", "c45"])
def test_every_dtype_gives_the_compiled_tree(values, algorithm):
    rng = np.random.default_rng(0)
    indices = np.append(np.arange(len(values)), rng.integers(0, min(len(values), 9), 300))
    y = (indices % 2 * (indices < 9) + indices // 150 + (rng.random(len(indices)) < 0.1)) % 2
    frame = pl.DataFrame({"^x$": values.gather(indices), "y": y})
    assert_engines_agree(frame, algorithm=algorithm, max_depth=4)


@pytest.mark.parametrize("seed", range(4))
def test_balanced_classes_tie_whatever_the_order_of_summation(seed):
    options = {"weight": "weight", "frequency": "rows", "class_weight": "balanced", "max_depth": 0}
    assert assert_engines_agree(make_weighted_table(seed, 300), **options).rules()["prediction"].item() == 0


def test_a_low_memory_limit_divides_the_passes(monkeypatch):
    monkeypatch.setattr(histogram, "MAX_UNBUFFERED_GROUPS", 500)
    frame = make_random_table(0, 6000).select("real", "level", "y")
    assert_engines_agree(frame, algorithm="cart", criterion="gain_ratio", max_depth=2, memory_limit="300KB")


@pytest.mark.parametrize("options", [CART, {"algorithm": "c45", "max_depth": 3, "prune": "reduced_error"}], ids=str)
def test_plans_are_native_and_push_down_to_the_scan(options, tmp_path, monkeypatch):
    make_random_table(0, 20_000).write_parquet(path := tmp_path / "rows.parquet")
    collect, queries = pl.LazyFrame.collect, []

    def record_query(query, **options):
        result = collect(query, **options)
        if "Parquet SCAN" in query.explain(optimized=False):
            queries.append((query, result))
        return result

    with monkeypatch.context() as patch:
        patch.setattr(pl.LazyFrame, "collect", record_query)
        rows = pl.scan_parquet(path).filter(pl.col("twin") != 4)
        rows.dm.tree_fit("y", ["count", "level", "grade"], engine="lazy", **options)
    assert len(queries) > 5
    for query, _ in queries:
        assert not list_plan_violations(query)
        scan = query.explain().rpartition("Parquet SCAN")[2]
        assert "PROJECT */" not in scan and 'col("twin") != 4' in scan.partition("SELECTION")[2]
    # Only aggregates reach Python, apart from the fixed-size sample for the histograms of `drift`.
    *aggregate_heights, sample_height = (result.height for _, result in queries)
    assert max(aggregate_heights) < 1000 and sample_height < 6000


def test_only_the_needed_columns_are_read():
    source, reads = track_reads(make_random_table(0, 300))
    source.dm.tree_fit("y", ["real", "level"], engine="lazy", **CART)
    assert {name for columns in reads for name in columns} == {"level", "real", "y"}


def test_a_fit_needs_no_temporary_directory(tmp_path, monkeypatch):
    frame, options = make_random_table(0, 3000), CART | {"memory_limit": "300KB"}
    frame.write_parquet(path := tmp_path / "rows.parquet")
    # No user can create a file below a regular file, whereas root ignores permissions.
    monkeypatch.setitem(os.environ, "TMPDIR", str(path))
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    assert_engines_agree(frame, pl.scan_parquet(path), **options)
    with pytest.raises(pdm.StorageError):
        pl.scan_parquet(path).dm.tree_fit("y", **options)


def scan_changing_source(frame, changed, is_changed):
    """Scan `changed` in the passes whose index satisfies `is_changed`. Also returns a list of the passes."""
    passes = []

    def read(columns, predicate, row_limit, _):
        rows = changed if is_changed(len(passes)) else frame
        passes.append(columns)
        rows = rows if predicate is None else rows.filter(predicate)
        yield rows.select(columns or rows.columns).head(row_limit or rows.height)

    return register_io_source(read, schema=frame.schema), passes


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.head(-200),
        lambda frame: pl.concat([frame, frame.with_columns(level=pl.lit("new"), y=pl.lit(7, pl.Int64)), frame]),
        lambda frame: frame.with_columns(pl.col("real").reverse()),
        lambda frame: frame.clear(),
    ],
    ids=["fewer rows", "new level and class", "same totals", "no rows"],
)
def test_a_source_that_changes_before_any_pass_never_gives_a_wrong_tree(change):
    frame, options = make_random_table(0, 600).select("real", "level", "y"), CART | {"max_depth": 2}
    source, passes = scan_changing_source(frame, frame, bool)
    source.dm.tree_fit("y", engine="lazy", **options)
    error_count = 0
    # The last two passes follow the fit: they count and sample the rows for the histograms of `drift`.
    del passes[-2:]
    for first_changed in range(1, len(passes)):
        source, _ = scan_changing_source(frame, change(frame), first_changed.__le__)
        try:
            tree = source.dm.tree_fit("y", engine="lazy", **options)
        except pdm.SourceError:
            error_count += 1
        else:
            # The passes before the change read nothing that it affects.
            assert_same_tree(tree, change(frame).dm.tree_fit("y", **options))
    assert error_count > len(passes) / 2


def test_a_row_order_that_changes_is_an_error_only_with_held_out_rows():
    frame = make_random_table(0, 600)
    source, _ = scan_changing_source(frame, frame.reverse(), lambda index: index % 2)
    assert_engines_agree(frame, source, **CART)
    with pytest.raises(pdm.SourceError, match="in the same order"):
        source.dm.tree_fit("y", engine="lazy", prune="reduced_error", **CART)


def test_arrow_datasets_and_shards_give_the_compiled_tree(tmp_path):
    frame = make_weighted_table(0, 600).drop("grade").with_columns(pl.col("y").cast(pl.String))
    for index, part in enumerate([frame[:250], frame[:0], frame[250:]]):
        part.write_parquet(tmp_path / f"{index}.parquet")
    options = {"algorithm": "c45", "max_depth": 2, "prune": "reduced_error", "frequency": "rows"}
    assert_engines_agree(frame, pyarrow.dataset.dataset(tmp_path), **options)
    with Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None) as client:
        assert_engines_agree(frame, pdm.Shards(tmp_path / "*.parquet", client), **options)


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        ({"y": [None, None]}, {}, pdm.DataError, "no row has a value"),
        ({"y": [None, None]}, {"task": "regress"}, pdm.DataError, "no row has a value"),
        ({"y": [0.5, 1.0]}, {}, pdm.DataError, "has fractions"),
        ({"y": [np.inf, 1.0]}, {"task": "regress"}, pdm.DataError, "infinite"),
        ({"y": [1e200, 1.0]}, {"task": "regress"}, pdm.DataError, "magnitude"),
        ({"w": [-1, 1]}, {"weight": "w"}, pdm.DataError, "holds -1"),
        ({"w": [0, 0]}, {"frequency": "w"}, pdm.DataError, "no row"),
        ({"x": [RESERVED_INTEGER, 1]}, {}, pdm.LimitError, "reserves"),
    ],
)
def test_invalid_values_raise_the_errors_of_the_compiled_engine(columns, options, error, message):
    for engine in ("auto", "lazy"):
        with pytest.raises(error, match=message):
            pl.LazyFrame({"x": [1, 2], "y": [0, 1]} | columns).dm.tree_fit("y", engine=engine, **options)
