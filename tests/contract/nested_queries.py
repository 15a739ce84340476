"""Runs every step, model and report inside Polars queries. A deadlock prints all stacks and exits.

`test_termination.py` runs a sample of the combinations. To run all of them:

    POLARS_MAX_THREADS=2 python -m tests.contract.nested_queries --all
"""

import faulthandler
import sys
from functools import partial
from itertools import product

import numpy as np
import polars as pl

import polars_dm as pdm
from polars_dm.core.parallel import parallel_map
from polars_dm.core.polars_compat import iter_batches
from tests.contract.test_steps import CASES as STEP_CASES
from tests.models.test_model_contract import CASES as MODEL_CASES
from tests.models.test_model_contract import TRAIN, Case

# Long enough for Numba to compile on a loaded machine.
TIMEOUT_SECONDS = 240
ENGINES = ["in-memory", "streaming"]
# Enough callbacks to occupy every worker at once.
CALLBACK_COUNT = max(pl.thread_pool_size(), 2)
TREE_CASES = [
    Case("tree_fit", "rules", "label"),
    Case("tree_fit", "rules", "pair", {"engine": "lazy"}),
    Case("tree_fit", "rules", "amount", {"task": "regress"}),
]
KEYED = TRAIN.with_row_index("id")
REPORTS = {
    "calibrate_model": lambda dm: dm.calibrate_model(dm.bayes_fit("label", "color")),
    "class_counts": lambda dm: dm.class_counts("label", "color"),
    "conflicts": lambda dm: dm.conflicts("color"),
    "cube": lambda dm: dm.cube("color", "x"),
    "detect_changes": lambda dm: dm.detect_changes("x", "id", by="color"),
    "detect_deviations": lambda dm: dm.detect_deviations("x", "id"),
    "hierarchy": lambda dm: dm.hierarchy(["color"]),
    "histogram": lambda dm: dm.histogram("x", 3, "depth"),
    "integrate": lambda dm: dm.integrate(KEYED, "id"),
    "match_schema": lambda dm: dm.match_schema(KEYED.select("id", "x")),
    "mine_association_rules": lambda dm: dm.mine_association_rules(["color", "label"]),
    "mine_itemsets": lambda dm: dm.mine_itemsets("color", "label", min_count=1),
    "mine_sequences": lambda dm: dm.mine_sequences("color", "label", "x", min_count=1, max_length=2),
    "profile": lambda dm: dm.profile(),
    "rank_features": lambda dm: dm.rank_features("label"),
    "redundancy": lambda dm: dm.redundancy(),
    "split_gains": lambda dm: dm.split_gains("label"),
    "summarize_bins": lambda dm: dm.summarize_bins("pair"),
    "suspects": lambda dm: dm.suspects(),
    "train_test_split": lambda dm: dm.train_test_split(stratify="label")[0],
    "tune_recipe": lambda dm: dm.tune_recipe(
        pdm.Recipe().tree_fit("label", "x"), {"tree_fit.max_depth": [1, 2]}, folds=2
    ),
}


def collect_result(result):
    return result.collect() if isinstance(result, pl.LazyFrame) else result


def run_step(case):
    case.call(case.frame.dm, str)
    case.call(case.frame.lazy().dm, str).collect()
    case.call(pdm.Recipe(), str).fit(case.frame.lazy()).transform(case.frame)


def run_model(case):
    for frame in (TRAIN, TRAIN.lazy()):
        model = case.fit(frame)
        getattr(model, case.report)()
        collect_result(frame.dm.predict(model))
        collect_result(frame.dm.drift(model))
        if case.target is not None:
            frame.dm.evaluate(model)
            frame.dm.cross_validate(case.call_fit(pdm.Recipe(), case.features), folds=2)


def run_report(build_report):
    for frame in (KEYED, KEYED.lazy()):
        collect_result(build_report(frame.dm))


def run_threaded_queries():
    """What large inputs do: Polars queries on the library's threads, and streaming in batches."""
    query = TRAIN.lazy().sort("x", "n")
    assert parallel_map(lambda _: query.collect(engine="in-memory").height, range(4)) == [TRAIN.height] * 4
    assert sum(batch.height for batch in iter_batches(query, 64)) == TRAIN.height
    assert next(iter_batches(query, 8)).height == 8


def run_in_callback(job, context, engine):
    calls = []

    def call_job(values):
        if len(values):
            calls.append(job())
        return values

    frame = pl.LazyFrame({"group": range(CALLBACK_COUNT), "x": 1})
    expression = pl.col("x").map_batches(call_job, pl.Int32)
    # Distinct inputs keep Polars from merging the queries.
    parts = [frame.slice(index, 1) for index in range(CALLBACK_COUNT)]
    queries = {
        "over": lambda: [frame.select(expression.over("group"))],
        "agg": lambda: [frame.group_by("group").agg(expression)],
        "concat": lambda: [pl.concat(part.map_batches(call_job) for part in parts)],
        "collect_all": lambda: [part.select(expression) for part in parts],
        "elementwise": lambda: [
            pl.concat(part.select(pl.col("x").map_batches(call_job, pl.Int32, is_elementwise=True)) for part in parts)
        ],
    }[context]()
    pl.collect_all(queries, engine=engine) if len(queries) > 1 else queries[0].collect(engine=engine)
    assert calls


def run_lazy_queries(build_query, frame, engine):
    """The library's own callbacks, side by side in one plan."""
    queries = [build_query(frame.lazy().head(frame.height - index)) for index in range(CALLBACK_COUNT)]
    pl.collect_all(queries, engine=engine)
    # Fitted Enums differ between the inputs, and have no common dtype.
    queries = [query.cast({pl.selectors.enum(): pl.String}) for query in queries]
    pl.concat(queries, how="diagonal_relaxed").collect(engine=engine)


def run_grouped_expression(expression, frame, engine):
    grouped = frame.lazy().with_columns(group=pl.int_range(pl.len()) % 4)
    grouped.select(expression.over("group")).collect(engine=engine)
    grouped.group_by("group").agg(expression).collect(engine=engine)


def run_decimal_entropy_split(engine):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.normal(size=400), "y": rng.integers(0, 2, 400), "g": np.arange(400) % 20})
    split = pl.col("x").cast(pl.Decimal(10, 2)).dm.entropy_split("y").over("g")
    assert frame.lazy().select(split).collect(engine=engine).height == 400


def run_many_groups():
    """A worker that waits on the streaming engine nests the remaining groups on its stack."""

    def run_steps(values):
        frame = values.to_frame("x")
        pdm.Recipe().impute("x", "mode").fit(frame.lazy())
        return frame.dm.normalize("x")["x"]

    frame = pl.DataFrame({"x": np.arange(600.0), "group": np.arange(600) // 2})
    scaled = frame.select(pl.col("x").map_batches(run_steps, pl.Float64).over("group"))
    assert scaled["x"].to_list() == [0, 1] * 300


def run_lazy_prediction(case, engine):
    model = case.fit(TRAIN)
    run_lazy_queries(lambda frame: frame.dm.predict(model), TRAIN, engine)


def list_checks(is_exhaustive):
    """Pairs of a name and a function. The sample rotates the contexts, differently for each thread count."""
    contexts = list(product(["over", "agg", "concat", "collect_all", "elementwise"], ENGINES))
    for context in contexts:
        yield f"threads {context}", partial(run_in_callback, run_threaded_queries, *context)
    for engine in ENGINES:
        yield f"Decimal entropy_split {engine}", partial(run_decimal_entropy_split, engine)
    yield "many groups", run_many_groups

    jobs = {case.name: partial(run_step, case) for case in STEP_CASES}
    jobs |= {str(case): partial(run_model, case) for case in [*MODEL_CASES, *TREE_CASES]}
    jobs |= {name: partial(run_report, build_report) for name, build_report in REPORTS.items()}
    for index, (name, job) in enumerate(jobs.items()):
        # With one worker, any blocking call in `over` hangs.
        sampled = contexts[0 if pl.thread_pool_size() == 1 else (index + CALLBACK_COUNT) % len(contexts)]
        for context in contexts if is_exhaustive else [sampled]:
            yield f"{name} {context}", partial(run_in_callback, job, *context)

    plans = {}
    for case in STEP_CASES:
        plans[case.name] = partial(run_lazy_queries, lambda frame, case=case: case.call(frame.dm, str), case.frame)
        if case.expression is not None:
            plans[f"{case.name} expression"] = partial(run_grouped_expression, case.expression(str), case.frame)
    plans |= {str(case): partial(run_lazy_prediction, case) for case in [*MODEL_CASES, *TREE_CASES]}
    for name in REPORTS.keys() - {"hierarchy", "calibrate_model", "tune_recipe"}:
        plans[name] = partial(run_lazy_queries, lambda frame, name=name: REPORTS[name](frame.dm).lazy(), KEYED)
    for index, name in enumerate(sorted(plans)):
        for engine in ENGINES if is_exhaustive else [ENGINES[(index + pl.thread_pool_size() // 2) % 2]]:
            yield f"{name} plan {engine}", partial(plans[name], engine)


if __name__ == "__main__":
    for name, run_check in list_checks("--all" in sys.argv):
        print(name, flush=True)
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        run_check()
    faulthandler.cancel_dump_traceback_later()
