"""The contract of every step, checked for each case in this directory's `cases_*.py` files."""

import contextlib
import importlib
import inspect
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.api.namespaces import ExprNamespace
from polars_dm.core.columns import col
from tests.support import PartitionedSource, list_plan_violations, save_and_load, track_reads

CASES = [
    case
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
    for case in importlib.import_module(f"tests.contract.{path.stem}").CASES
]
SPECIAL_NAMES = ["*", "^a$", "", "count", "value", "^y$"]


def parametrize_cases(predicate=lambda case: True):
    return pytest.mark.parametrize("case", [case for case in CASES if predicate(case)], ids=lambda case: case.name)


def assert_frames_close(left, right, **options):
    assert_frame_equal(left.lazy().collect(), right.lazy().collect(), rel_tol=1e-7, abs_tol=1e-9, **options)


def write_and_scan(frame, directory):
    frame.write_ipc(directory / "rows.arrow")
    return pl.scan_ipc(directory / "rows.arrow")


def fit_pipeline(case, data, column_name=str):
    return case.call(pdm.Recipe(), column_name).fit(data)


def transform_frame(case, pipeline, frame):
    return pipeline.transform(frame, use_target=case.use_target)


def check_forms_agree(case, frame, column_name=str):
    eager, lazy = case.call(frame.dm, column_name), case.call(frame.lazy().dm, column_name)
    assert (type(eager), type(lazy)) == (pl.DataFrame, pl.LazyFrame)
    assert lazy.collect_schema() == eager.schema
    assert_frames_close(lazy, eager)
    if case.expression is not None:
        assert_frames_close(frame.with_columns(case.expression(column_name)), eager)
    transformed = transform_frame(case, fit_pipeline(case, frame, column_name), frame)
    assert transformed.height == frame.height
    if not (case.drops_rows or case.is_cross_fitted):
        assert_frames_close(transformed, eager)
    return eager


@parametrize_cases()
def test_all_forms_agree(case):
    check_forms_agree(case, case.frame)


@parametrize_cases(lambda case: case.expression is not None)
def test_over_takes_each_group_alone(case):
    frame = case.frame.with_columns(half=pl.int_range(pl.len()) >= pl.len() // 2)
    expected = pl.concat(half.with_columns(case.expression(str)) for half in frame.partition_by("half"))
    assert_frames_close(frame.lazy().with_columns(case.expression(str).over("half")), expected)


@parametrize_cases()
def test_a_loaded_pipeline_gives_the_same_output(case, tmp_path):
    pipeline = fit_pipeline(case, case.frame)
    loaded = save_and_load(pipeline, tmp_path)
    assert_frame_equal(
        transform_frame(case, loaded, case.frame), transform_frame(case, pipeline, case.frame), check_exact=True
    )
    assert_frame_equal(loaded.summary(), pipeline.summary())


@parametrize_cases()
@pytest.mark.parametrize("row_count", [0, 1])
def test_few_rows(case, row_count):
    pipeline, head = fit_pipeline(case, case.frame), case.frame.head(row_count)
    assert_frames_close(
        transform_frame(case, pipeline, head), transform_frame(case, pipeline, case.frame).head(row_count)
    )
    with contextlib.suppress(pdm.DmError) if case.needs_rows else contextlib.nullcontext():
        check_forms_agree(case, head)


@parametrize_cases(lambda case: case.supports_any_column_name)
def test_any_column_name_works(case, tmp_path):
    special_names = dict(zip(case.frame.columns, SPECIAL_NAMES, strict=False))
    frame = case.frame.rename(special_names)
    result = check_forms_agree(case, frame, lambda name: special_names.get(name, name))
    assert result.shape == case.call(case.frame.dm, str).shape
    save_and_load(fit_pipeline(case, frame, lambda name: special_names.get(name, name)), tmp_path)


@parametrize_cases(lambda case: not case.depends_on_row_order)
def test_row_order_and_chunks_do_not_matter(case):
    mixed = pl.concat(case.frame.reverse().iter_slices(7), rechunk=False)
    expected = transform_frame(case, fit_pipeline(case, case.frame), case.frame)
    assert_frames_close(transform_frame(case, fit_pipeline(case, mixed.lazy()), case.frame), expected)
    if case.supports_partitions:
        assert_frames_close(transform_frame(case, fit_pipeline(case, PartitionedSource(mixed)), case.frame), expected)


@parametrize_cases()
def test_compatible_schema_changes(case):
    pipeline = fit_pipeline(case, case.frame)
    expected = transform_frame(case, pipeline, case.frame)
    other = case.frame.cast({pl.Int64: pl.Int32, pl.String: pl.Categorical})
    other = other.select(map(col, reversed(other.columns))).with_columns(extra=1)
    actual = transform_frame(case, pipeline, other).select(map(col, expected.columns))
    assert_frames_close(actual.cast(expected.schema), expected)


@parametrize_cases(lambda case: not case.is_eager)
def test_a_lazy_call_reads_no_data(case):
    frame, reads = track_reads(case.frame)
    query = case.call(frame.dm, str)
    query.collect_schema()
    assert not reads
    query.collect()
    assert reads


@parametrize_cases(lambda case: not case.has_python_in_plan)
def test_a_fitted_plan_is_plain_streaming_polars(case, tmp_path):
    assert (
        list_plan_violations(
            transform_frame(case, fit_pipeline(case, case.frame), write_and_scan(case.frame, tmp_path))
        )
        == []
    )


def test_plan_violations_are_detected(tmp_path):
    frame, x = write_and_scan(pl.DataFrame({"x": [1.0, 2.0]}), tmp_path), pl.col("x")
    assert "in-memory fallback" in list_plan_violations(frame.with_columns(x.rank()))
    assert "python" in list_plan_violations(frame.with_columns(x.map_batches(abs, pl.Float64)))
    assert "buffering" in list_plan_violations(frame.with_columns(x - x.mean()))


@pytest.mark.parametrize("name", [n for n in dir(ExprNamespace) if n[0] != "_" and hasattr(pdm.Recipe, n)])
def test_expression_options_match_the_frame_method(name):
    frame_options = inspect.signature(getattr(pdm.Recipe, name)).parameters
    expression_options = inspect.signature(getattr(ExprNamespace, name)).parameters
    assert list(expression_options) == [option for option in frame_options if option in expression_options]
    assert frame_options.keys() - expression_options.keys() <= {"columns", "suffix", "on", "indicator"}
    assert all(
        expression_options[option].default == frame_options[option].default
        for option in expression_options
        if option != "target"
    )
