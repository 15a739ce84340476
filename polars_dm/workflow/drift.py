"""Comparing new data with the training rows of a model, or with a frame, in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_dm.core.columns import Columns, check_names_available, make_temporary_prefix, select_columns
from polars_dm.core.deferred import defer_report
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import ColumnError, DtypeError
from polars_dm.core.row_sample import sample_evenly
from polars_dm.core.schema import Field
from polars_dm.core.source import Source, as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import raise_invalid_option
from polars_dm.models.base import Predictor, make_unique_name, read_features
from polars_dm.models.features import Feature, describe_features
from polars_dm.models.reference import ReferenceHistogram, ReferenceHistograms
from polars_dm.workflow.inference import Inference
from polars_dm.workflow.reference import (
    build_histograms,
    build_monitored_prediction,
    get_expected_range,
    list_derived_features,
)

_OPERATION = "drift"
_METRICS = ("training_missing", "missing", "unseen", "out_of_range", "psi")


class _Comparison(NamedTuple):
    """A row of the report. The prediction has no `feature`."""

    name: str
    feature: Feature | None
    histogram: ReferenceHistogram | None

    def build_flags(self, column: TypedColumn) -> dict[str, pl.Expr]:
        flags = {}
        if self.feature is not None and (levels := self.feature.levels) is not None:
            flags["unseen"] = column.nan_to_null().is_not_null() & column.to_category_codes(levels).is_null()
        if self.feature is not None and (bounds := get_expected_range(self.feature)):
            flags["out_of_range"] = column.is_outside(*bounds)
        return flags

    def compute_metrics(self, totals: pl.DataFrame, prefix: str) -> pl.DataFrame:
        """`_METRICS` for each row of `totals`, in which this comparison's counts start with `prefix`."""
        row_counts, metrics = totals["rows"].to_numpy(), dict.fromkeys(_METRICS, np.full(totals.height, np.nan))
        if self.feature is not None:
            metrics["training_missing"] = np.full(totals.height, self.feature.missing_rate)
            with np.errstate(invalid="ignore"):
                names = (name for name in _METRICS if prefix + name in totals)
                metrics |= {name: totals[prefix + name].to_numpy() / row_counts for name in names}
        if self.histogram is not None:
            cumulative = [totals[f"{prefix}bin{index}"].to_numpy() for index in range(self.histogram.counts.size - 2)]
            cumulative += [row_counts - totals[f"{prefix}missing"].to_numpy(), row_counts]
            metrics["psi"] = self.histogram.compute_psi(np.diff(np.column_stack(cumulative), prepend=0.0))
        return pl.DataFrame(
            {"feature": pl.Series([self.name] * totals.height, dtype=pl.String)} | metrics, nan_to_null=True
        )


@dataclass(frozen=True)
class _DriftQuery:
    keys: Sequence[str]
    raw: Sequence[_Comparison]
    """Compared before any step, since imputation and binning hide drift."""
    derived: Sequence[_Comparison] = ()
    prediction: _Comparison | None = None
    inference: Inference | None = None

    @property
    def comparisons(self) -> list[_Comparison]:
        return [*self.raw, *self.derived, *filter(None, [self.prediction])]

    def count_markers(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """For each group: `key<index>`, `rows`, and each comparison's counts as `<index>_*`. Bins are cumulative."""
        schema, comparisons = frame.collect_schema(), iter(enumerate(self.comparisons))
        prefix, sums = make_temporary_prefix(schema), {"rows": pl.len()}

        def add_markers(
            frame: pl.LazyFrame, columns: Sequence[TypedColumn], raw: Sequence[TypedColumn]
        ) -> pl.LazyFrame:
            outputs = {}
            for column, raw_column, (index, comparison) in zip(columns, raw, comparisons, strict=False):
                flags = {"missing": raw_column.nan_to_null().is_null(), **comparison.build_flags(column)}
                for name, flag in flags.items():
                    outputs[output := f"{prefix}{index}_{name}"] = flag
                    sums[f"{index}_{name}"] = pl.col(output).sum()
                if comparison.histogram is not None:
                    outputs[output := f"{prefix}{index}_key"], bounds = comparison.histogram.build_bin_bounds(column)
                    for bin_index, bound in enumerate(bounds):
                        sums[f"{index}_bin{bin_index}"] = (pl.col(output) <= bound).sum()
            return frame.with_columns(**outputs)

        def add_features(frame: pl.LazyFrame, group: Sequence[_Comparison]) -> pl.LazyFrame:
            columns = read_features(_OPERATION, frame, [item.feature for item in group if item.feature])
            # `read_features` nulls a feature that was all-null in training, so nulls are counted in `frame`.
            schema = frame.collect_schema()
            return add_markers(frame, columns, [TypedColumn.from_schema(schema, item.name) for item in group])

        keys = {f"key{index}": TypedColumn.from_schema(schema, name) for index, name in enumerate(self.keys)}
        frame = frame.with_columns(column.nan_to_null().alias(prefix + name) for name, column in keys.items())
        frame = add_features(frame, self.raw)
        if self.inference is not None:
            frame = add_features(self.inference.prepare_features(frame), self.derived)
            if self.prediction and self.prediction.histogram and (model := self.inference.pipeline.model):
                frame, _, column = build_monitored_prediction(model, frame)
                frame = add_markers(frame, [column], [column])
        counts = [total.cast(pl.Int64).alias(name) for name, total in sums.items()]
        groups = [pl.col(prefix + name).alias(name) for name in keys]
        return frame.group_by(groups).agg(counts) if groups else frame.select(counts)

    def compute_table(self, source: Source) -> pl.DataFrame:
        totals, keys = source.aggregate(self.count_markers), [f"key{index}" for index in range(len(self.keys))]
        totals = totals.group_by(keys).sum().sort(keys, nulls_last=True) if keys else totals.sum()
        tables = [item.compute_metrics(totals, f"{index}_") for index, item in enumerate(self.comparisons)]
        groups, indices = np.divmod(np.arange(totals.height * len(tables)), len(tables))
        table = pl.concat(tables)[indices * totals.height + groups]
        if not keys:
            return table
        return totals[groups, [*keys, "rows"]].rename(dict(zip(keys, self.keys, strict=True))).hstack(table)


def _pair_histograms(
    features: Sequence[Feature], histograms: ReferenceHistograms | None, keys: Sequence[str]
) -> list[_Comparison]:
    by_field = {histogram.field: histogram for histogram in (histograms.features if histograms else ())}
    return [_Comparison(item.name, item, by_field.get(item.field)) for item in features if item.name not in keys]


def _compare_with_predictor(source: Source, predictor: Predictor, keys: Sequence[str]) -> _DriftQuery:
    inference = Inference.from_predictor(_OPERATION, predictor)
    pipeline = inference.pipeline
    histograms = pipeline.histograms or (pipeline.model.histograms if pipeline.model else None)
    raw = [feature for feature in pipeline.inputs if feature.name in source.schema]
    derived = list_derived_features(pipeline, {feature.name for feature in raw})
    name = make_unique_name("prediction", [feature.name for feature in (*raw, *derived)])
    prediction = _Comparison(name, None, histograms.prediction if histograms else None)
    raw_comparisons, derived_comparisons = (_pair_histograms(group, histograms, keys) for group in (raw, derived))
    return _DriftQuery(keys, raw_comparisons, derived_comparisons, prediction, inference)


def _compare_with_frame(source: Source, data: Any, keys: Sequence[str]) -> _DriftQuery:
    try:
        reference = as_source(_OPERATION, data)
    except DtypeError:
        raise_invalid_option(_OPERATION, "reference", data, "a fitted model, a Pipeline or a frame")
    schema = reference.schema
    names = [name for name in select_columns(_OPERATION, schema, None, SCALAR, keys) if name in source.schema]
    if not names:
        raise ColumnError(f"{_OPERATION}: reference has no column in common with this frame, other than by.")
    _, features = describe_features(reference, [Field.from_schema(schema, name) for name in names], names)
    features, rows = list(map(Feature.drop_excess_levels, features)), sample_evenly(reference, names)
    if rows.is_empty():
        reference.check_not_consumed()
    histograms = build_histograms(rows, features, np.ones(rows.height))
    return _DriftQuery(keys, list(map(_Comparison, names, features, histograms, strict=True)))


def _build_query(source: Source, reference: Any, by: Columns) -> _DriftQuery:
    keys = [] if by is None else select_columns(_OPERATION, source.schema, by, SCALAR)
    check_names_available(_OPERATION, ["rows", "feature", *_METRICS], keys, "Rename that column of by.")
    compare = _compare_with_predictor if isinstance(reference, Predictor) else _compare_with_frame
    return compare(source, reference, keys)


def compute_drift_table(source: Source, reference: Any, by: Columns) -> pl.DataFrame:
    return _build_query(source, reference, by).compute_table(source)


def compute_drift(source: Source, reference: Any, by: Columns) -> Any:
    """The report of `drift`, which is lazy for a LazyFrame."""
    query = _build_query(source, reference, by)
    if source.materialized_frame is None:
        source.pipe(query.count_markers)  # Validates the schema at the call.
    schema = {name: source.schema[name] for name in query.keys} | ({"rows": pl.Int64()} if query.keys else {})
    schema |= {"feature": pl.String(), **dict.fromkeys(_METRICS, pl.Float64())}
    return defer_report(source, lambda: query.compute_table(source), schema)
