"""Outlier detection and treatment."""
