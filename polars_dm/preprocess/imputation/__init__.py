"""Imputation of missing values by a statistic, a constant or a model."""
