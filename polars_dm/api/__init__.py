"""The public methods: signatures and docstrings, no logic."""
