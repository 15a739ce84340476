"""Fewer columns, rows and bytes."""
