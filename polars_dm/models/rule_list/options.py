"""The options of `rules_fit`."""

from dataclasses import dataclass
from typing import Literal

from polars_dm.core.hashing import check_seed
from polars_dm.core.validation import check_choice, check_integer

type RuleAlgorithm = Literal["ripper", "genetic"]


@dataclass(frozen=True, kw_only=True)
class RuleOptions:
    algorithm: RuleAlgorithm
    max_rules: int | None
    max_conditions: int | None
    min_support: int
    optimization_passes: int
    population_size: int
    seed: int

    def __post_init__(self) -> None:
        operation = "rules_fit"
        check_choice(operation, "algorithm", self.algorithm, RuleAlgorithm)
        for name, limit in (("max_rules", self.max_rules), ("max_conditions", self.max_conditions)):
            if limit is not None:
                check_integer(operation, name, limit, 1)
        check_integer(operation, "min_support", self.min_support, 1, 2**53)
        check_integer(operation, "optimization_passes", self.optimization_passes, 0, 100)
        check_integer(operation, "population_size", self.population_size, 4, 100_000)
        check_seed(operation, self.seed)
