"""Tree training: ingestion, binning, histograms, split search, growth and pruning. It requires Numba."""
