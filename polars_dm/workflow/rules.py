"""`Pipeline.rules`: a model's rules in the units of the raw columns, with the pipeline's predictions."""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.conditions import Condition
from polars_dm.core.errors import ExportError
from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.parallel import choose_engine
from polars_dm.models.base import Model
from polars_dm.models.probabilities import PostprocessedModel
from polars_dm.models.rule_list.model import RuleList
from polars_dm.models.tree.export.probabilities import compute_node_probabilities
from polars_dm.models.tree.export.tables import build_reasons, summarize_nodes
from polars_dm.models.tree.model import Tree
from polars_dm.workflow.labels import UnscaledModel

type ConditionInverse = Callable[[Condition], Condition]
type ProbabilityMap = Callable[[Floats], Floats]
"""Maps an array of shape (rules, classes) to another."""


@singledispatch
def tabulate_rules(model: Model, invert: ConditionInverse, postprocess: ProbabilityMap | None = None) -> pl.DataFrame:
    """The table of `model.rules()`, with each condition inverted and each rule's probabilities postprocessed."""
    raise ExportError(f"rules: the model ({model._get_tag()}) has no rules. End the recipe with tree_fit or rules_fit.")


@tabulate_rules.register(Tree)
def _tabulate_tree(model: Tree, invert: ConditionInverse, postprocess: ProbabilityMap | None = None) -> pl.DataFrame:
    table, summary = model.table, model._node_summary
    if postprocess is not None:
        probabilities = postprocess(compute_node_probabilities(table, len(model.classes)))
        table = replace(table, value=probabilities.argmax(axis=1).astype(np.float64), shrinkage=None)
        by_class = pl.DataFrame(probabilities, [str(label) for label in model.classes], orient="row")
        summary = summarize_nodes(table, model.output, model.class_weights)
        summary = summary.with_columns(probability=probabilities.max(axis=1), probabilities=by_class.to_struct())
    leaves = np.flatnonzero(table.is_leaf)
    rules = build_reasons(model._paths, invert).gather(2 * leaves)
    return pl.DataFrame({"leaf": leaves, "rule": rules}).hstack(summary[leaves])


@tabulate_rules.register(RuleList)
def _tabulate_list(
    model: RuleList, invert: ConditionInverse, postprocess: ProbabilityMap | None = None
) -> pl.DataFrame:
    return model._tabulate_rules(invert, None if postprocess is None else postprocess(model._probabilities))


@tabulate_rules.register(PostprocessedModel)
def _tabulate_postprocessed(model: PostprocessedModel, invert: ConditionInverse) -> pl.DataFrame:
    def postprocess(probabilities: Floats) -> Floats:
        frame, builder = pl.LazyFrame(probabilities, orient="row"), ExpressionBuilder("stage")
        outputs = model.transform_probabilities(builder, [pl.nth(index) for index in range(len(model.classes))])
        return builder.build_frame(frame).select(outputs).collect(engine=choose_engine()).to_numpy()

    return tabulate_rules(model.model, invert, postprocess)


@tabulate_rules.register(UnscaledModel)
def _tabulate_unscaled(model: UnscaledModel, invert: ConditionInverse) -> pl.DataFrame:
    rules, prediction = tabulate_rules(model.model, invert), pl.col("prediction")
    outputs = {"prediction": model.invert_scaling(prediction)}
    if "std" in rules.columns:
        outputs["std"] = model.invert_scaling(prediction + pl.col("std")) - outputs["prediction"]
    if "probabilities" in rules.columns:
        outputs["probabilities"] = pl.col("probabilities").struct.rename_fields(list(map(str, model.classes)))
    return rules.with_columns(**outputs)
