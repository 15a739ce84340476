"""The Numba kernels of tree training. `dtypes` defines their records and array layouts."""
