"""Tree prediction as Polars expressions."""
