"""Method chaining: clean and reduce a dirty table, mixed with ordinary Polars calls.

Each call computes its statistics from its input frame. To apply them to new data, put the same calls
in a Recipe, as nightly_etl.py does.
"""

import polars as pl

import polars_dm  # noqa: F401 (adds .dm)

customers = pl.DataFrame(
    {
        "city": ["Banff", " banff", "Laval", "LAVAL", "Laval", "?", "Boston", "Banff", "Salem", "Boston"],
        "age": [23, 35, 47, None, 62, 29, 71, 38, 55, 44],
        "income": [31e3, 52e3, None, 58e3, 49e3, 36e3, 27e3, 9.9e6, 83e3, float("nan")],
        "debt": [12e3, 8e3, 30e3, 41e3, 2e3, 19e3, 0.0, 25e3, 11e3, 22e3],
    }
)

cleaned = (
    customers.dm.clean_values("city", missing=["?"])
    .dm.outliers("income", action="null")
    .dm.impute(["age", "income"], "median")
    .filter(pl.col("age") < 70)
    .dm.derive(debt_ratio="debt / income")
    .dm.generalize("age", {"young": 35, "middle-aged": 60, "senior": None})
    .dm.generalize("city", {"Canada": ["Banff", "Laval"], "US": ["Boston", "Salem"]})
    .rename({"city": "country"})
    .dm.bin_equal_depth("debt", 3, labels=["low", "medium", "high"])
)
print(cleaned)

print("In an expression, the statistics can come from each group:")
print(cleaned.select("country", "income", scaled=pl.col("income").dm.normalize("minmax").over("country")))

print("Mean income by country and age, with totals:")
print(cleaned.dm.cube(["country", "age"], {"income": "mean"}, rollup=True))
