import polars as pl
import polars.selectors as cs

from tests.contract.case import StepCase, make_standard_frame

_ROW = pl.int_range(pl.len())
_DIRTY = make_standard_frame().with_columns(
    x=pl.when(_ROW == 1).then(90.0).otherwise("x"),
    n=pl.when(_ROW == 2).then(-300).otherwise("n"),
    text=pl.when(_ROW % 5 == 0).then(pl.col("text").str.to_uppercase() + " ").otherwise("text"),
)
_CODES = {"mapping": {"RED": "crimson"}, "missing": ["blue", -300]}


def _make_outliers_case(method, action):
    def get_options(c):
        return {"action": action} | ({"on": c("z")} if method == "regression" else {})

    # Clusters depend on which columns are selected together, and an expression has only one.
    names = ["x"] if method == "cluster" else ["x", "n", "day"]
    suffix = None if action == "drop" else ""

    def build_expression(c):
        return cs.by_name(*map(c, names)).dm.outliers(method, **get_options(c))

    return StepCase(
        f"outliers-{method}-{action}",
        lambda dm, c: dm.outliers([c(name) for name in names], method, suffix=suffix, **get_options(c)),
        expression=None if action == "drop" else build_expression,
        frame=_DIRTY,
        drops_rows=action == "drop",
        supports_partitions=method != "cluster",
    )


CASES = [
    StepCase(
        "clean_values",
        lambda dm, c: dm.clean_values([c("text"), c("n")], **_CODES),
        expression=lambda c: cs.by_name(c("text"), c("n")).dm.clean_values(**_CODES),
        frame=_DIRTY,
    ),
    *(_make_outliers_case("iqr", action) for action in ("flag", "null", "clip", "drop")),
    *(_make_outliers_case(method, "clip") for method in ("zscore", "mad", "cluster", "regression")),
    *(
        StepCase(
            f"impute_model-{model}",
            lambda dm, c, model=model: dm.impute_model(None, model, target=c("y")),
            has_python_in_plan=model == "knn",
            supports_partitions=model != "knn",
        )
        for model in ("tree", "bayes", "knn")
    ),
    StepCase("smooth_regression", lambda dm, c: dm.smooth_regression([c("x"), c("n")], [c("z"), c("text")])),
    StepCase("drop_redundant", lambda dm, c: dm.drop_redundant(threshold=0.9), is_eager=True),
]
