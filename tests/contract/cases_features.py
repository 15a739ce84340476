from polars_dm.core.columns import col
from tests.contract.case import StepCase

CASES = [
    StepCase("extract_date_parts", lambda dm, column_name: dm.extract_date_parts(column_name("day"))),
    StepCase("drop_columns", lambda dm, column_name: dm.drop_columns([column_name("x"), column_name("z")])),
    StepCase(
        "group_rare_levels",
        lambda dm, column_name: dm.group_rare_levels(column_name("text"), min_count=17),
        expression=lambda column_name: col(column_name("text")).dm.group_rare_levels(min_count=17),
    ),
    StepCase("group_rare_levels-default", lambda dm, column_name: dm.group_rare_levels(min_count=17)),
    StepCase("impute-indicator", lambda dm, column_name: dm.impute(None, "mode", indicator=True)),
    StepCase(
        "impute-indicator-by",
        lambda dm, column_name: dm.impute(column_name("x"), by=column_name("text"), indicator=True, suffix="_filled"),
    ),
    StepCase(
        "entropy_split-monotonic",
        lambda dm, column_name: dm.entropy_split(column_name("z"), column_name("y"), min_gain=0.01, monotonic=True),
    ),
    StepCase(
        "encode_target-mean",
        lambda dm, column_name: dm.encode_target(column_name("text"), column_name("z")),
        expression=lambda column_name: col(column_name("text")).dm.encode_target(column_name("z")),
        is_cross_fitted=True,
        needs_rows=True,
    ),
    StepCase(
        "encode_target-woe",
        lambda dm, column_name: dm.encode_target([column_name("text"), column_name("n")], column_name("y"), "woe"),
        is_cross_fitted=True,
        needs_rows=True,
    ),
    *(
        StepCase(
            f"balance_classes-{method}",
            lambda dm, column_name, method=method: dm.balance_classes(column_name("text"), method),
            drops_rows=True,
            depends_on_row_order=True,
            supports_partitions=False,
        )
        for method in ("undersample", "oversample")
    ),
]
