"""Expanding the `grid` of `tune_recipe` to variants of a recipe."""

import inspect
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from polars_dm.api.recipe import Recipe
from polars_dm.core.errors import LimitError, OptionError
from polars_dm.core.validation import raise_invalid_option

type Grid = Mapping[str, Collection[Any]]

MAX_CANDIDATES = 10_000

_OPERATION = "tune_recipe"
_KEY_PATTERN = re.compile(r"(\w+)(?:\[(\d+)\])?\.(\w+)")


class Variant(NamedTuple):
    options: dict[str, Any]
    """The values that differ from the original recipe's, by grid key."""
    recipe: Recipe

    def append_stage(self, other: Variant) -> Variant:
        """`other` has a single stage."""
        return Variant(self.options | other.options, self.recipe._append_stage(*other.recipe._list_stages()[0]))


def expand_grid(recipe: Recipe, grid: Grid | Sequence[Grid]) -> list[Variant]:
    """Every combination, with later stages varying fastest. Equal stages are one object, to be fitted once."""
    grids: Sequence[Any] = grid if isinstance(grid, list | tuple) and grid else [grid]
    for item in grids:
        _check_grid(item)
    if sum(math.prod(map(len, item.values())) for item in grids) > MAX_CANDIDATES:
        raise LimitError(f"{_OPERATION}: grid has more than {MAX_CANDIDATES:,} combinations. Remove some values.")
    variants = []
    for item in grids:
        keys = {key: _resolve_key(recipe, key) for key in item}
        if len(set(keys.values())) < len(keys):
            raise OptionError(f"{_OPERATION}: two of the grid keys {list(keys)} name the same option.")
        stages = (
            _vary_stage(recipe, index, {key: name for key, (stage, name) in keys.items() if stage == index}, item)
            for index in range(len(recipe._method_calls))
        )
        variants += [reduce(Variant.append_stage, parts, Variant({}, Recipe())) for parts in product(*stages)]
    return variants


def _check_grid(grid: Any) -> None:
    if not isinstance(grid, Mapping):
        raise_invalid_option(_OPERATION, "grid", grid, 'a mapping such as {"tree_fit.min_leaf": [1, 20]}, or a list')
    for key, values in grid.items():
        if not isinstance(values, Collection) or isinstance(values, str | Mapping | Set) or not len(values):
            raise_invalid_option(_OPERATION, f"grid[{key!r}]", values, "a non-empty list of values")


def _resolve_key(recipe: Recipe, key: str) -> tuple[int, str]:
    """The index of the stage that `key` names, and the name of the option."""
    if not isinstance(key, str) or not (match := _KEY_PATTERN.fullmatch(key)):
        raise_invalid_option(_OPERATION, "a key of grid", key, 'a method and its option, such as "tree_fit.min_leaf"')
    method, occurrence, option = match.groups()
    methods = [call.method for call in recipe._method_calls]
    indices = [index for index, name in enumerate(methods) if name == method]
    if int(occurrence or 0) >= len(indices):
        raise OptionError(f"{_OPERATION}: grid key {key!r} names no stage of the recipe, whose stages are {methods}.")
    if occurrence is None and len(indices) > 1:
        raise OptionError(
            f"{_OPERATION}: grid key {key!r} is ambiguous, since the recipe calls {method} {len(indices)} times. "
            f"Add the call's index, as in '{method}[0].{option}'."
        )
    index = indices[int(occurrence or 0)]
    options = list(dict.fromkeys([*_list_parameters(method), *recipe._method_calls[index].keywords]))
    if option not in options:
        raise OptionError(f"{_OPERATION}: grid key {key!r} names no option of {method}, whose options are {options}.")
    return index, option


def _list_parameters(method: str) -> list[str]:
    parameters = inspect.signature(getattr(Recipe(), method)).parameters.values()
    return [item.name for item in parameters if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)]


def _vary_stage(recipe: Recipe, index: int, names: Mapping[str, str], grid: Grid) -> Iterator[Variant]:
    """Recipes of the single stage at `index`. `names` maps its grid keys to its options."""
    if not names:
        yield Variant({}, Recipe()._append_stage(*recipe._list_stages()[index]))
        return
    call = recipe._method_calls[index]
    keywords = dict(zip(_list_parameters(call.method), call.arguments, strict=False)) | call.keywords
    for values in product(*(grid[key] for key in names)):
        replaced = keywords | dict(zip(names.values(), values, strict=True))
        yield Variant(dict(zip(names, values, strict=True)), getattr(Recipe(), call.method)(**replaced))
