"""Ordered rule lists, learned by sequential covering."""
