"""The Numba kernels of pattern mining. Import them lazily."""
