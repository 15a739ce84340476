"""The multilayer perceptron."""

from collections.abc import Sequence
from typing import cast

from polars_dm.api.base import ModelMethods
from polars_dm.core.columns import Columns
from polars_dm.models.features import Task
from polars_dm.models.mlp.learner import MlpLearner
from polars_dm.models.mlp.model import MlpOptions
from polars_dm.models.weights import ClassWeight


class MlpModels[Out](ModelMethods):
    def mlp_fit(
        self,
        target: str,
        features: Columns = None,
        *,
        task: Task | None = None,
        hidden_sizes: Sequence[int] = (64,),
        max_epochs: int = 200,
        learning_rate: float = 0.01,
        penalty: float = 1.0,
        validation: float | None = 0.1,
        weight: str | None = None,
        frequency: str | None = None,
        class_weight: ClassWeight = None,
        nominal: Columns = None,
        exclude: Columns = None,
        seed: int = 0,
    ) -> Out:
        """Fit a multilayer perceptron by backpropagation with Adam. On a frame, this executes eagerly.

        Numeric features are standardized, with the mean for a missing value, and categories are one-hot
        encoded. A LazyFrame's encoded rows go to temporary files beyond about 270 MB. Prediction is a native
        expression. The limits are 5,000 numeric features and levels, 2 million weights and a billion rows.

        Parameters
        ----------
        target
            The column to predict. Rows where it is missing are excluded.
        features
            The columns to learn from; by default all the others.
        task
            "classify" or "regress". The default classifies, but raises on a numeric target with fractions
            or more than 50 distinct values.
        hidden_sizes
            The number of ReLU units in each hidden layer: up to 8 layers of up to 1,024.
        max_epochs
            The maximum number of passes over the rows.
        learning_rate
            Adam's initial step size. It is halved after every 2 epochs without a lower validation loss.
        penalty
            The L2 penalty on the weights, relative to the summed loss, as in `linear_fit`.
        validation
            The stratified fraction of rows, up to 50,000, that is held out to stop after 8 epochs without
            improvement. If that is under 10 rows, the training loss decides. `None` runs `max_epochs` on all rows.
        weight
            A column of relative row weights. Multiplying them all by a constant changes nothing.
        frequency
            A column of integer counts. The model, and the time to fit it, are those of the repeated rows.
        class_weight
            "balanced", or a mapping from class to a relative weight, which multiplies `weight`.
        nominal
            Columns to treat as categories, such as integer codes.
        exclude
            Columns to exclude from the features.
        seed
            The same seed and row order give the same model.

        Examples
        --------
        >>> xor = pl.DataFrame({"a": [0, 0, 1, 1] * 20, "b": [0, 1, 0, 1] * 20, "y": [0, 1, 1, 0] * 20})
        >>> xor.head(4).dm.predict(xor.dm.mlp_fit("y"))["prediction"].to_list()
        [0, 1, 1, 0]
        """
        learner = MlpLearner(
            target=target,
            features=features,
            task=task,
            options=MlpOptions(
                cast(tuple[int, ...], hidden_sizes), max_epochs, learning_rate, penalty, validation, seed
            ),
            weight=weight,
            frequency=frequency,
            class_weight=class_weight,
            nominal=nominal,
            exclude=exclude,
        )
        return cast(Out, self._fit_learner(learner))
