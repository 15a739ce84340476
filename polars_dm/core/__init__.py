"""Column kinds, missing values, sources, the step and model contracts, saving and errors."""
