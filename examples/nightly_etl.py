"""A nightly job that trains once, and then scores each partition that has arrived since its last run.

It is idempotent: scored partitions are skipped, and an invalid one does not stop the others.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import polars_dm as pdm

RECIPE = pdm.Recipe().clean_values("carrier").boosting_fit("late", ["carrier", "kg", "km"], monotonic={"km": 1})


def run_nightly_job(directory):
    model_file = directory / "model.json"
    if not model_file.exists():
        RECIPE.fit(pl.scan_parquet(directory / "history.parquet")).save(model_file)
        print("  trained and saved the model")
    pipeline = pdm.load(model_file)

    for partition in sorted(directory.glob("incoming/*.parquet")):
        output_path = directory / "scored" / partition.name
        if output_path.exists():
            continue
        try:
            score_partition(pl.scan_parquet(partition), pipeline, output_path)
        except pdm.DmError as error:
            print(f"  {partition.stem}: skipped for manual review. {error}")


def score_partition(parcels, pipeline, output_path):
    drifted = parcels.dm.drift(pipeline).filter(pl.max_horizontal("unseen", "out_of_range") > 0.05).collect()
    # Write atomically, so that a crash cannot leave a partial output that looks complete.
    temporary_path = output_path.with_suffix(".tmp")
    parcels.dm.predict(pipeline, proba=True, explain=True).sink_parquet(temporary_path, mkdir=True)
    temporary_path.replace(output_path)
    row_count, late_count = pl.scan_parquet(output_path).select(pl.len(), pl.col("prediction").sum()).collect().row(0)
    warning = f"; drifted features: {drifted['feature'].to_list()}" if drifted.height else ""
    print(f"  {output_path.stem}: {late_count} of {row_count} parcels are expected late{warning}")
    riskiest = pl.scan_parquet(output_path).top_k(1, by="prediction_proba_True").collect()
    print(f"    the riskiest: {riskiest['prediction_reason'].item()}")


def make_parcels(row_count, seed, carriers=("Swift", "swift ", "Swift", "Atlas", "Heron")):
    rng = np.random.default_rng(seed)
    carrier, km, kg = (
        rng.choice(carriers, row_count),
        rng.integers(5, 900, row_count),
        rng.gamma(2, 3, row_count).round(1),
    )
    late = km + 300 * (carrier == "Atlas") + 20 * kg + rng.normal(0, 80, row_count) > 900
    kg[rng.random(row_count) < 0.1] = np.nan
    return pl.DataFrame({"carrier": carrier, "km": km, "kg": kg, "late": late})


with tempfile.TemporaryDirectory() as temporary:
    root = Path(temporary)
    make_parcels(20_000, seed=0).write_parquet(root / "history.parquet")
    arrivals = {
        "2025-03-01": make_parcels(2_000, seed=1),
        "2025-03-02": make_parcels(2_000, seed=2, carriers=("Swift", "Kestrel")),
        "2025-03-03": make_parcels(2_000, seed=3).with_columns(km=pl.format("{} km", "km")),
    }
    for day, parcels in arrivals.items():
        parcels.drop("late").write_parquet(root / "incoming" / f"{day}.parquet", mkdir=True)
        print(f"Night of {day}")
        run_nightly_job(root)
