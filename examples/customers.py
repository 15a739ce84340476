"""Two dirty customer tables are integrated, cleaned, reduced and classified.

The data is synthetic. The shop and the loyalty club share many customers, with different column names,
units and spellings, and with duplicates, missing values and typing errors.
"""

import numpy as np
import polars as pl

import polars_dm as pdm


def make_dirty_tables(row_count=6_000):
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, row_count)
    plan = rng.choice(["Basic", "Plus", "Premium"], row_count)
    distance = rng.gamma(3, 4, row_count).round(1)
    online, in_store = rng.gamma(4, 60, (2, row_count)).round(2)
    churns = ((plan == "Basic") & (age < 40)) | (distance > 22)
    people = pl.DataFrame(
        {
            "id": np.arange(10_000, 10_000 + row_count),
            "age": age,
            "plan": plan,
            "town": rng.choice(["Leeds", "York", "New Mills", "Bath"], row_count),
            "distance": distance,
            "online": online,
            "in_store": in_store,
            "churned": np.where(churns ^ (rng.random(row_count) < 0.05), "yes", "no"),
        }
    )

    def corrupt_column(fraction, replacement, name):
        return pl.when(pl.Series(rng.random(row_count) < fraction)).then(replacement).otherwise(name).alias(name)

    shop = people.with_columns(
        corrupt_column(0.01, pl.col("age") * 10, "age"),
        corrupt_column(0.08, pl.lit("?"), "town"),
        corrupt_column(0.10, pl.col("plan").str.to_lowercase() + " ", "plan"),
        total=pl.col("online") + pl.col("in_store"),
    ).rename({"id": "cust-id", "distance": "distance_km"})
    club = people.with_columns(corrupt_column(0.2, None, "age")).select(
        pl.col("id").alias("Cust #"),
        pl.col("age").alias("Age"),
        pl.col("plan").str.to_uppercase().alias("Tier"),
        pl.col("town").alias("City"),
        (pl.col("distance") / 1.609344).round(2).alias("Dist (miles)"),
        pl.col("churned").alias("Churn"),
    )
    duplicates = shop.head(150).with_columns(town=pl.lit("York"))
    return pl.concat([shop.head(row_count * 3 // 4), duplicates]), club.tail(row_count // 2)


pl.Config(tbl_rows=20, tbl_cols=12, tbl_width_chars=130, fmt_str_lengths=70, tbl_hide_dataframe_shape=True)
shop, club = make_dirty_tables()

print("Data quality of the shop's table:", shop.dm.profile(), sep="\n")
print(shop.dm.conflicts("cust-id")["conflict"].value_counts(sort=True))
print(shop.dm.suspects("age").select("cust-id", "suspect_reason").head(3))

# Replace missing-value markers first, so that "?" cannot win a conflict against a real town.
shop = shop.dm.clean_values(missing="?")
club = club.dm.clean_values(mapping={plan: plan for plan in shop["plan"].unique()})

match = shop.dm.match_schema(club, key="cust-id")
print("Columns that hold the same attribute:", match, sep="\n")
customers = shop.dm.integrate(club, "cust-id", match=match, resolve={"age": "min"})
print(f"{shop.height:,} and {club.height:,} records describe {customers.height:,} customers. Conflicts resolved:")
print(customers["merged_conflicts"].explode().value_counts(sort=True))

train, test = customers.drop("cust-id", "^merged_.*$").dm.train_test_split(0.25, stratify="churned")
pipeline = (
    pdm.Recipe()
    .outliers("age", action="null")
    .drop_redundant()
    .impute_model(["age", "town"])
    .select_features("churned")
    .tree_fit("churned")
    .fit(train)
)
print("Fitted steps:", pipeline.summary().drop("step", "number"), sep="\n")
print(pipeline.model)
print(f"Accuracy on held-out customers: {test.dm.evaluate(pipeline).accuracy:.1%}")
