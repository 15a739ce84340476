"""Preprocessing steps and reports, with a module or package per operation family."""
