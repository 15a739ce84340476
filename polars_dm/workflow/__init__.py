"""Pipelines, evaluation and drift."""
