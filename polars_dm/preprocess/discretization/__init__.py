"""Binning steps and the histogram report."""
