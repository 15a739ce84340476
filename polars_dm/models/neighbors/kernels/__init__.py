"""Numba kernels for k nearest neighbors."""
