"""Model evaluation: mergeable metric accumulators and the report."""
