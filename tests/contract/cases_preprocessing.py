"""Imputing, scaling and binning."""

import polars as pl

from tests.contract.case import StepCase


def build_case(operation, columns, *arguments, target=None, use_target=False, **options):
    def build_arguments(rename):
        keywords = options | ({"by": [rename(name) for name in options["by"]]} if "by" in options else {})
        return ([rename(target)] if target else []) + list(arguments), keywords

    def call_method(dm, rename):
        positional, keywords = build_arguments(rename)
        return getattr(dm, operation)([rename(name) for name in columns], *positional, **keywords)

    def build_expression(rename):
        positional, keywords = build_arguments(rename)
        return getattr(pl.selectors.by_name(*map(rename, columns)).dm, operation)(*positional, **keywords)

    name = "-".join(map(str, [operation, *arguments, *options.values()]))
    if options.get("output") == "interval":
        # The expression form gives String, and is compared in tests/preprocess/forms.py.
        return StepCase(name, call_method, is_eager=True)
    return StepCase(name, call_method, build_expression, use_target=use_target)


NUMBERS, ORDERED = ["x", "n"], ["x", "n", "day"]
OUTPUTS = ["index", "interval", "mean", "median", "boundary"]
FIXED_COUNT_METHODS = ["bin_equal_width", "bin_equal_depth", "bin_optimal"]

CASES = [
    build_case("impute", ORDERED, "mean"),
    build_case("impute", ORDERED, "median"),
    build_case("impute", [*ORDERED, "text"], "mode"),
    build_case("impute", NUMBERS, "constant", value=0.5),
    build_case("impute", ["text"], "constant", value="none"),
    *(build_case("impute", ORDERED, strategy, by=["text", "y"]) for strategy in ("mean", "median", "mode")),
    build_case("impute_class_mean", [*ORDERED, "text"], target="y", use_target=True),
    *(build_case("normalize", NUMBERS, method) for method in ("minmax", "zscore", "decimal")),
    build_case("normalize", NUMBERS, range=(-1, 1)),
    *(build_case(operation, ORDERED, 4, output=output) for operation in FIXED_COUNT_METHODS[:2] for output in OUTPUTS),
    *(build_case(operation, ORDERED, 3, labels=["lo", "mid", "hi"]) for operation in FIXED_COUNT_METHODS),
    build_case("bin_optimal", ORDERED, 4, output="median"),
    build_case("bin_natural", NUMBERS, output="interval"),
    build_case("bin_natural", NUMBERS, levels=2, output="boundary"),
    build_case("entropy_split", ORDERED, target="y"),
    build_case("entropy_split", ORDERED, target="y", min_gain=0.05, output="mean"),
]
