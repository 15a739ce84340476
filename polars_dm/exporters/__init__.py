"""The SQL form of each step and model. Importing a module registers its exporters in `sql/registry.py`."""

from polars_dm.exporters import (  # noqa: F401
    cleaning,
    column_steps,
    derive,
    encoded_models,
    ensembles,
    feature_steps,
    mlp,
    model_steps,
    networks,
    outliers,
    postprocessing,
    rule_list,
    trees,
)
