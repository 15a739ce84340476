"""Rule induction."""

from typing import Literal, cast

from polars_dm.api.base import ModelMethods
from polars_dm.core.columns import Columns
from polars_dm.models.rule_list.learner import RuleLearner
from polars_dm.models.rule_list.options import RuleAlgorithm, RuleOptions
from polars_dm.models.weights import ClassWeight


class RuleModels[Out](ModelMethods):
    def rules_fit(
        self,
        target: str,
        features: Columns = None,
        *,
        algorithm: RuleAlgorithm = "ripper",
        max_rules: int | None = None,
        max_conditions: int | None = None,
        min_support: int = 2,
        optimization_passes: int = 2,
        population_size: int = 100,
        task: Literal["classify"] | None = None,
        weight: str | None = None,
        frequency: str | None = None,
        class_weight: ClassWeight = None,
        nominal: Columns = None,
        exclude: Columns = None,
        seed: int = 0,
    ) -> Out:
        """Fit an ordered list of if-then rules that ends in a default rule. On a frame, this executes eagerly.

        Classes get their rules from the smallest on, and the largest is the default. A missing value satisfies
        only the condition "is missing". Training holds the binned rows in memory.

        Parameters
        ----------
        target
            The column to predict. Rows where it is missing are excluded.
        features
            The columns to learn from; by default all the others.
        algorithm
            "ripper" grows each rule greedily. "genetic" starts each rule with a genetic search, which is slower
            but finds conjunctions of conditions that have no gain on their own.
        max_rules
            The maximum number of rules before the default rule, for all classes together.
        max_conditions
            The maximum number of conditions in a rule, which has one for each column that it tests.
        min_support
            The minimum weight of the rule's class that an added condition must keep in the growing set.
        optimization_passes
            How often each rule is compared with a new and an extended version.
        population_size
            The number of rules in each generation of the genetic search.
        task
            Pass "classify" to accept an integer target with more than 50 distinct values.
        weight
            A column of relative row weights. Multiplying them all by a constant changes nothing.
        frequency
            A column of integer counts. The model is that of the repeated rows.
        class_weight
            "balanced", or a mapping from class to a relative weight, which multiplies `weight`. A rule must be
            right for most of the weight that it covers, so a rare class may need this to get any rule.
        nominal
            Columns to treat as categories, such as integer codes.
        exclude
            Columns to exclude from the features.
        seed
            The same seed gives the same model, in any row order.

        Examples
        --------
        >>> rows = pl.DataFrame({"x": [1, 3, 5] * 10, "y": ["a", "b", "a"] * 10})
        >>> rows.dm.rules_fit("y")
        RuleList('y': 2 classes, 2 rules)
          2 < x <= 4 -> b (10 rows, 0 errors)
          otherwise -> a (20 rows, 0 errors)
        """
        options = RuleOptions(
            algorithm=algorithm,
            max_rules=max_rules,
            max_conditions=max_conditions,
            min_support=min_support,
            optimization_passes=optimization_passes,
            population_size=population_size,
            seed=seed,
        )
        learner = RuleLearner(
            target=target,
            features=features,
            options=options,
            task=task,
            weight=weight,
            frequency=frequency,
            class_weight=class_weight,
            nominal=nominal,
            exclude=exclude,
        )
        return cast(Out, self._fit_learner(learner))
