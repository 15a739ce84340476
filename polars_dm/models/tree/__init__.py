"""Decision trees: coding, counting, splitting, growing, pruning, scoring and export."""
