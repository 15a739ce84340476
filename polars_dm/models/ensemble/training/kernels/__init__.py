"""Numba kernels that grow trees from integer gradient histograms."""
