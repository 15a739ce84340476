"""Ensemble prediction: by compiled kernels for `predict`, and as native expressions for `expr`."""
