"""Encoding, deriving and generalizing columns."""
