"""Find when each server's latency changed level, and its incidents, in a lazy query."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

import polars_dm  # noqa: F401 (adds .dm)

rng = np.random.default_rng(0)
api, database = rng.normal(120, 5, 2_000), rng.normal(8, 0.5, 2_000)
api[1_300:] += 12  # A release made the API slower.
database[400] = 15  # One slow query.
database[900:960] += 1.5  # An hour of backups.
times = [datetime(2026, 3, 1) + timedelta(minutes=minute) for minute in range(2_000)]
metrics = pl.concat(
    pl.LazyFrame({"server": server, "time": times, "latency": latency})
    for server, latency in {"api": api, "database": database}.items()
)

print("The segments of each server:")
print(metrics.dm.detect_changes("latency", "time", by="server").collect())

print("Deviations from the database's usual latency:")
print(metrics.filter(server="database").dm.detect_deviations("latency", "time").collect())
