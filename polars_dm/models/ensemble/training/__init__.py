"""Training of gradient boosting and random forests."""
