"""Builders of one call per interface: DataFrame, LazyFrame, expression and Pipeline."""

import polars as pl

import polars_dm as pdm

HANDWRITTEN = "Polars expression"
"""The baseline that a Polars user would write, which does not handle NaN, infinities, constants or overflow."""


def build_handwritten_expression(columns, method, option):
    values = pl.col(columns)
    match method, option:
        case "normalize", "minmax":
            return (values - values.min()) / (values.max() - values.min())
        case "normalize", "zscore":
            return (values - values.mean()) / values.std(ddof=0)
        case "impute", "mean" | "median":
            return values.fill_null(getattr(values, option)())
        case "impute", "mode":
            return values.fill_null(values.drop_nulls().mode().first())
        case "impute_class_mean", target:
            return values.fill_null(values.mean().over(target))
        case "bin_equal_width", bin_count:
            return values.bin_intervals(bin_count, labels=False)
        case "bin_equal_depth", bin_count:
            return values.bin_quantiles(bin_count, labels=False)
        case "outliers", "iqr":
            low, high = values.quantile(0.25, "linear"), values.quantile(0.75, "linear")
            return values.clip(2.5 * low - 1.5 * high, 2.5 * high - 1.5 * low)
        case "outliers", "zscore":
            return values.clip(values.mean() - 3 * values.std(ddof=0), values.mean() + 3 * values.std(ddof=0))
        case "outliers", "mad":
            margin = (values - values.median()).abs().median() * (3.5 / 0.6745)
            return values.clip(values.median() - margin, values.median() + margin)
    raise ValueError(f"no hand-written expression for {method=}, {option=}")


def _collect_result(result):
    if isinstance(result, tuple):
        return pl.collect_all([frame.lazy() for frame in result])
    return result.collect() if isinstance(result, pl.LazyFrame) else result


def make_report_calls(frame, method, /, *arguments, **options):
    def run_method(data):
        return _collect_result(getattr(data.dm, method)(*arguments, **options))

    return {"DataFrame": lambda: run_method(frame), "LazyFrame": lambda: run_method(frame.lazy())}


def make_step_calls(frame, method, /, *arguments, **options):
    recipe = getattr(pdm.Recipe(), method)(*arguments, **options)
    calls = make_report_calls(frame, method, *arguments, **options)
    return calls | {"Pipeline": lambda: recipe.fit(frame).transform(frame)}


def make_column_step_calls(frame, method, columns, /, *arguments, **options):
    expression = getattr(pl.col(columns).dm, method)(*arguments, **options)
    calls = make_step_calls(frame, method, columns, *arguments, **options)
    return calls | {"expression": lambda: frame.with_columns(expression)}


def make_model_calls(train, test, method, /, *arguments, **options):
    """Calls that fit on `train` and predict `test`."""

    def fit_model(data):
        return getattr(data, method)(*arguments, **options)

    return {
        "DataFrame": lambda: test.dm.predict(fit_model(train.dm)),
        "LazyFrame": lambda: test.lazy().dm.predict(fit_model(train.lazy().dm)).collect(),
        "expression": lambda: test.select(fit_model(train.dm).expr()),
        "Pipeline": lambda: test.dm.predict(fit_model(pdm.Recipe()).fit(train)),
    }
