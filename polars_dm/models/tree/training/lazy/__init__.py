"""`engine="lazy"`: training by Polars queries on the source itself, which return only aggregates."""
