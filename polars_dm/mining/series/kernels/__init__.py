"""Numba kernels for the optimal partitioning of a series."""
