"""Construction of SQL queries in several dialects, independent of any step or model."""
