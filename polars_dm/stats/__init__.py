"""Mergeable statistics: class counts, impurity, moments, order statistics and bin edges."""
