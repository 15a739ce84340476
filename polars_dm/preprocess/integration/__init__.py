"""Matching and merging tables, and finding redundant columns."""
