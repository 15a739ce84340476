"""Data quality reports, value cleaning and smoothing."""
