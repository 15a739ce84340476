"""From dirty Parquet to one SQL query: a tuned, calibrated model of loan defaults with a cost cutoff.

The loans are synthetic. DuckDB scores new applications straight from their Parquet file.
"""

import tempfile
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import polars_dm as pdm

COSTS = {"false_positive": 1, "false_negative": 6}


def make_loans(row_count, seed):
    """Loans with inconsistent spellings, placeholder values, missing values and amounts in the wrong unit."""
    rng = np.random.default_rng(seed)
    income, debt = rng.lognormal(10.6, 0.5, row_count).round(), rng.lognormal(9.2, 0.8, row_count).round()
    job, years = rng.choice(["salaried", "self-employed", "retired"], row_count), rng.integers(0, 30, row_count)
    log_odds = -2.4 + 2.5 * (debt / income).clip(0, 1.5) + 0.9 * (job == "self-employed") - 0.06 * years
    default = rng.random(row_count) < 1 / (1 + np.exp(-log_odds))
    noise = rng.random((4, row_count))
    return pl.DataFrame(
        {
            "loan": np.arange(row_count),
            "income": np.where(noise[0] < 0.07, np.nan, income),
            "debt": np.where(noise[1] < 0.01, debt * 100, debt),
            "years": np.where(noise[2] < 0.05, -999, years),
            "job": np.select([noise[3] < 0.04, noise[3] < 0.2], ["N/A", np.char.upper(job) + " "], job),
            "default": default,
        }
    )


recipe = (
    pdm.Recipe()
    .clean_values(["job", "years"], missing=["n/a", -999])
    .outliers("debt", "mad", threshold=15, action="null")
    .impute(["income", "debt"], "median")
    .derive(debt_ratio="debt / income")
    .tree_fit("default", exclude="loan")
)

with tempfile.TemporaryDirectory() as temporary:
    history, applications = Path(temporary, "history.parquet"), Path(temporary, "applications.parquet")
    make_loans(30_000, seed=0).write_parquet(history)
    make_loans(5_000, seed=1).drop("default").write_parquet(applications)

    # Tuning and calibration use the training rows, the cutoff the validation rows, and the estimate the test rows.
    train, held_out = pl.scan_parquet(history).dm.train_test_split(0.4, stratify="default", key="loan")
    validation, test = held_out.dm.train_test_split(0.5, stratify="default", key="loan", seed=1)
    tuning = train.dm.tune_recipe(recipe, {"tree_fit.max_depth": [2, 4, 8], "tree_fit.min_leaf": [20, 200]})
    print(tuning.scores())
    pipeline = train.dm.calibrate_model(tuning.best_recipe, "sigmoid")
    threshold = validation.dm.evaluate(pipeline).choose_threshold(True, costs=COSTS)

    for cutoff in ({True: 0.5}, threshold):
        decisions = test.dm.predict(pipeline, threshold=cutoff)
        rejected, defaulted = pl.col("prediction"), pl.col("default")
        cost = COSTS["false_positive"] * (rejected & ~defaulted) + COSTS["false_negative"] * (~rejected & defaulted)
        print(f"Cutoff {cutoff[True]}: cost {decisions.select(cost.mean()).collect().item():.3f} per test loan")
    risks = pipeline.rules().select("rule", "support", risk=pl.col("probabilities").struct["True"])
    with pl.Config(fmt_str_lengths=100):
        print(risks.sort("risk", descending=True).head(3))

    query = pipeline.to_sql("applications", "duckdb", proba=True, threshold=threshold)
    duckdb.read_parquet(str(applications)).create_view("applications")
    scored = duckdb.sql(query).pl().sort("loan")
    print(scored.head(5))

    expected = pl.read_parquet(applications).dm.predict(pipeline, threshold=threshold)
    assert scored["prediction"].equals(expected["prediction"])
    print(f"DuckDB and predict agree on all {scored.height:,} applications, and reject {scored['prediction'].sum():,}.")
