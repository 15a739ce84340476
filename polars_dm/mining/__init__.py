"""Descriptive mining: frequent patterns, changes and deviations."""
