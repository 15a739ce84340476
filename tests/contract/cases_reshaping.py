from tests.contract.case import StepCase

BANDS = {"low": 8, "middle": 12.5, "high": None}

CASES = [
    StepCase("one_hot", lambda dm, column_name: dm.one_hot(column_name("text")), is_eager=True),
    StepCase("one_hot-codes", lambda dm, column_name: dm.one_hot(column_name("n"), drop_first=True), is_eager=True),
    StepCase(
        "derive",
        lambda dm, column_name: dm.derive(ratio="x / z + n", text="upper(text)"),
        supports_any_column_name=False,
    ),
    StepCase("generalize-ranges", lambda dm, column_name: dm.generalize([column_name("x"), column_name("n")], BANDS)),
    StepCase(
        "generalize-groups", lambda dm, column_name: dm.generalize(column_name("text"), {"cool": ["green", "blue"]})
    ),
    StepCase(
        "pca", lambda dm, column_name: dm.pca([column_name("x"), column_name("z"), column_name("n")], 2, scale=True)
    ),
    StepCase(
        "pca-variance-fraction",
        lambda dm, column_name: dm.pca([column_name("x"), column_name("z"), column_name("n")], 0.9),
        is_eager=True,
    ),
    StepCase("compact", lambda dm, column_name: dm.compact(), is_eager=True),
    *(
        StepCase(
            f"select_features-{method}",
            lambda dm, column_name, method=method: dm.select_features(column_name("y"), method=method, k=2),
            is_eager=True,
            needs_rows=True,
            supports_partitions=method == "rank",
        )
        for method in ("combined", "backward", "rank", "tree")
    ),
    *(
        StepCase(f"sample-{name}", call, drops_rows=True, depends_on_row_order=True, supports_partitions=False)
        for name, call in {
            "plain": lambda dm, column_name: dm.sample(fraction=0.3),
            "replace": lambda dm, column_name: dm.sample(fraction=0.5, with_replacement=True),
            "stratified": lambda dm, column_name: dm.sample(
                fraction=0.3, stratify=[column_name("text"), column_name("y")]
            ),
            "cluster": lambda dm, column_name: dm.sample(fraction=0.5, cluster=column_name("n")),
        }.items()
    ),
]
