"""Exact k nearest neighbors."""
