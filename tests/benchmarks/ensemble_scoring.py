"""Prediction and SHAP values of ensembles, against baselines with as many trees of the same size."""

from functools import partial

from tests.benchmarks.harness import Case
from tests.benchmarks.tree_data import make_mixed_frame, to_matrix

_TRAINING_ROWS = 100_000


def _make_data(row_count):
    """The frame and the matrix to predict, then the training frame, matrix and labels."""
    frame = make_mixed_frame(row_count)
    matrix, labels = to_matrix(frame, "y")
    return frame.drop("y"), matrix, frame.head(_TRAINING_ROWS), matrix[:_TRAINING_ROWS], labels[:_TRAINING_ROWS]


def bench_boosting_prediction():
    import lightgbm
    import xgboost

    frame, matrix, train, *arrays = _make_data(1_000_000)
    model = train.dm.boosting_fit("y", n_trees=100, max_leaves=31, learning_rate=0.1)
    parameters = {"objective": "binary:logistic", "grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0}
    booster = xgboost.train(parameters | {"eta": 0.1}, xgboost.DMatrix(*arrays), 100)
    for row_count in (1_000, 1_000_000):
        yield Case(
            f"predict, 100 trees of 31 leaves, {row_count:,} x 20",
            {"DataFrame": partial(frame.head(row_count).dm.predict, model, proba=True)},
            {"XGBoost": partial(booster.inplace_predict, matrix[:row_count])},
            {"XGBoost": 4} if row_count > 1_000 else {},
        )
    baseline = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(*arrays), 100)
    rows = frame.head(10_000)
    yield Case(
        "SHAP values, 100 trees of 31 leaves, 10,000 x 20",
        {
            "contributions": partial(rows.dm.predict, model, contributions=True),
            "explain": partial(rows.dm.predict, model, explain=True),
        },
        {"LightGBM": partial(baseline.predict, matrix[: rows.height], pred_contrib=True)},
        {"LightGBM": 2},
    )


def bench_forest_prediction():
    from sklearn.ensemble import RandomForestClassifier

    frame, matrix, train, *arrays = _make_data(200_000)
    model = train.dm.forest_fit("y", n_trees=30, min_leaf=1)
    baseline = RandomForestClassifier(30, n_jobs=-1, random_state=0).fit(*arrays)
    yield Case(
        "predict, 30 fully grown trees, 200,000 x 20",
        {"DataFrame": partial(frame.dm.predict, model, proba=True)},
        {"scikit-learn": partial(baseline.predict_proba, matrix)},
        {"scikit-learn": 2},
    )
