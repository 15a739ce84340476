"""Algorithms that compute bin edges."""
