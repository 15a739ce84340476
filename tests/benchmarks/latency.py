"""The overhead of steps over hand-written Polars, and the latency of small calls and of lazy plans."""

import numpy as np
import polars as pl

import polars_dm as pdm
from tests.benchmarks.harness import Case
from tests.benchmarks.interfaces import HANDWRITTEN, build_handwritten_expression, make_column_step_calls

_COLUMNS = [f"x{index}" for index in range(15)]
_STEPS = [("normalize", "minmax"), ("normalize", "zscore"), ("impute", "mean"), ("impute_class_mean", "y")]


def _make_frame(row_count):
    """15 Float64 columns with 5% nulls, and a binary class `y`."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(len(_COLUMNS), row_count))
    labels = (values[0] + values[1] * values[2] + rng.normal(size=row_count) > 0).astype(int)
    values[rng.random(values.shape, np.float32) < 0.05] = np.nan
    return pl.DataFrame(dict(zip(_COLUMNS, values, strict=True)), nan_to_null=True).with_columns(y=labels)


def _make_sklearn_baselines(frame, method, option):
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, StandardScaler

    transformer = {
        ("normalize", "minmax"): MinMaxScaler(),
        ("normalize", "zscore"): StandardScaler(),
        ("impute", "mean"): SimpleImputer(),
        ("bin_equal_width", 10): KBinsDiscretizer(10, encode="ordinal", strategy="uniform"),
        ("bin_equal_depth", 10): KBinsDiscretizer(10, encode="ordinal", strategy="quantile"),
    }.get((method, option))
    # KBinsDiscretizer rejects missing values.
    matrix = (frame.fill_null(0.0) if method.startswith("bin") else frame).select(_COLUMNS).to_numpy()
    return {} if transformer is None else {"scikit-learn": lambda: transformer.fit_transform(matrix)}


def _compare_with_handwritten(frame, method, option, interfaces):
    calls = make_column_step_calls(frame, method, _COLUMNS, option)
    expression = build_handwritten_expression(_COLUMNS, method, option)
    baselines = {HANDWRITTEN: lambda: frame.with_columns(expression)}
    if "LazyFrame" in interfaces:
        baselines[f"lazy {HANDWRITTEN}"] = lambda: frame.lazy().with_columns(expression).collect()
        baselines |= _make_sklearn_baselines(frame, method, option)
    return Case(f"{method} {option}, {frame.height:,} x 15", {name: calls[name] for name in interfaces}, baselines)


def bench_large_steps():
    for row_count, interfaces in ((100_000, ["DataFrame"]), (2_000_000, ["DataFrame", "LazyFrame", "expression"])):
        frame = _make_frame(row_count)
        yield from (_compare_with_handwritten(frame, method, option, interfaces) for method, option in _STEPS)
    calls = make_column_step_calls(frame, "bin_equal_depth", _COLUMNS, 10)
    yield Case("bin_equal_depth 10, 2,000,000 x 15", {name: calls[name] for name in ("DataFrame", "LazyFrame")})


def bench_small_steps():
    frame = _make_frame(1_000)
    for method, option in (*_STEPS, ("bin_equal_width", 10), ("bin_equal_depth", 10)):
        calls = {"DataFrame": make_column_step_calls(frame, method, _COLUMNS, option)["DataFrame"]}
        yield Case(f"{method} {option}, 1,000 x 15", calls, _make_sklearn_baselines(frame, method, option))


def bench_small_predictions():
    frame = _make_frame(20_000)
    recipe = pdm.Recipe().impute(_COLUMNS, "mean").normalize(_COLUMNS, "zscore").bin_equal_depth(_COLUMNS[10:], 10)
    pipeline = recipe.tree_fit("y", algorithm="cart", max_leaves=300).fit(frame)
    for rows in (frame[:1], frame[:1_000]):
        name = f"predict(proba=True), 3 steps and {pipeline.model.n_nodes} nodes, {rows.height:,} x 15"
        yield Case(name, {"DataFrame": lambda rows=rows: rows.dm.predict(pipeline, proba=True)})


def bench_wide_split():
    for column_count in (250, 1_000):
        query = pl.LazyFrame(np.random.default_rng(0).normal(size=(1_000, column_count)))
        calls = {"LazyFrame": lambda query=query: pl.collect_all(query.dm.train_test_split())}
        yield Case(f"train_test_split, 1,000 x {column_count:,}", calls)
