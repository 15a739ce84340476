"""Gradient boosting and random forests."""
