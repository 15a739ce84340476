"""Conditions on columns: their algebra, text and SQL, independent of any model."""
