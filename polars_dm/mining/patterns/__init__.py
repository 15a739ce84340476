"""Frequent itemsets, association rules and frequent sequences."""
