"""Charts, drawn from DataFrames."""
