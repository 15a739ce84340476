"""`tree_fit` with extreme values, invalid options and limits."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from tests.models.tree.random_tables import assert_same_tree, make_random_table
from tests.support import save_and_load

ENGINES = ["auto", "lazy"]
ALGORITHMS = ["auto", "cart", "c45", "id3"]
NEXT_FLOAT32 = float(np.nextafter(np.float32(0.1), np.float32(1)))
ADJACENT_VALUES = [
    pl.Series([1700000000, 1700000001]),
    pl.Series([1e-9, 2e-9]),
    pl.Series([1.0, np.nextafter(1.0, 2)]),
    pl.Series([-5e-324, 0.0]),
    pl.Series([1e308, 1.7e308]),
    pl.Series([-np.inf, np.inf]),
    pl.Series([3.0, np.inf]),
    pl.Series([-np.inf, 3.0]),
    pl.Series([0.1, NEXT_FLOAT32], dtype=pl.Float32),
    pl.Series([0.5, 0.75], dtype=pl.Float16),
    pl.Series([-128, 127], dtype=pl.Int8),
    pl.Series([2**53, 2**53 + 1]),
    pl.Series([-(2**63), 2**63 - 1]),
    pl.Series([2**64 - 3, 2**64 - 2], dtype=pl.UInt64),
    pl.Series([2**63 - 2, 2**63 - 1]),
    pl.Series([-(2**63), 1 - 2**63]),
    pl.Series([2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
    pl.Series([2**127, 2**127 + 1], dtype=pl.UInt128),
    pl.Series([2**128 - 2, 2**128 - 1], dtype=pl.UInt128),
    pl.Series([1, 2**128 - 1], dtype=pl.UInt128),
    pl.Series([1, 2], dtype=pl.UInt64),
    pl.Series([2**100, 2**100 + 1], dtype=pl.Int128),
    pl.Series([1, 2], dtype=pl.Int128),
    pl.Series([Decimal("1.01"), Decimal("1.02")], dtype=pl.Decimal(10, 2)),
    pl.Series([Decimal("1234567890.123456789012345678"), Decimal("1234567890.123456789012345679")]),
    pl.Series([date(2020, 1, 1), date(2020, 1, 2)]),
    pl.Series([2**60, 2**60 + 1]).cast(pl.Datetime("ns", "Europe/Paris")),
    pl.Series([datetime(1, 1, 1), datetime(9999, 12, 31)]),
    pl.Series([time(1), time(2)]),
    pl.Series([timedelta(-1), timedelta(1)]),
    pl.Series(["b", "a"], dtype=pl.Enum(["b", "c", "a"])),
    pl.Series([False, True]),
]


def predict_values(tree, frame):
    return frame.dm.predict(tree)["prediction"].to_list()


@pytest.mark.parametrize("x", ADJACENT_VALUES, ids=lambda x: f"{x.dtype.base_type()}")
@pytest.mark.parametrize("algorithm", ["cart", "c45"])
def test_adjacent_values_are_separated(x, algorithm, tmp_path):
    frame = pl.concat([pl.DataFrame({"x": x, "y": [0, 1]})] * 3)
    tree = frame.dm.tree_fit("y", algorithm=algorithm)
    assert predict_values(save_and_load(tree, tmp_path), frame) == [0, 1] * 3
    assert_same_tree(tree, frame.dm.tree_fit("y", algorithm=algorithm, engine="lazy"))


@pytest.mark.parametrize(
    "x",
    [x for x in ADJACENT_VALUES[:-2] if np.inf not in map(abs, x.to_physical())],
    ids=lambda x: f"{x.dtype.base_type()}",
)
@pytest.mark.parametrize("method", ["width", "depth", "cluster"])
def test_buckets_separate_adjacent_values(x, method):
    frame = pl.DataFrame({"x": x, "y": [0, 1]})
    assert predict_values(frame.dm.tree_fit("y", algorithm="id3", continuous_split=method), frame) == [0, 1]


@pytest.mark.parametrize("dtype", [pl.Decimal(38, 3), pl.Int128, pl.UInt64, pl.Float32])
def test_any_number_type_gives_one_tree_in_batches(dtype):
    frame = make_random_table(2, 2000).select("level", "y", x=(pl.col("real") * 400 + 5000).round())
    expected = predict_values(frame.dm.tree_fit("y", algorithm="cart", max_depth=4), frame)
    frame = frame.cast({"x": dtype})
    tree = frame.lazy().dm.tree_fit("y", algorithm="cart", max_depth=4, memory_limit="50KB")
    assert predict_values(tree, frame) == expected


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_split_can_separate_only_missing_values(missing):
    tree = pl.DataFrame({"x": [3.0, 3.0, missing, missing], "y": [0, 0, 1, 1]}).dm.tree_fit("y", algorithm="cart")
    assert "x is missing" in str(tree)
    assert predict_values(tree, pl.DataFrame({"x": [-1e9, 1e9, None]})) == [0, 0, 1]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_subset_needs_one_split(dtype):
    frame = pl.DataFrame({"x": pl.Series(list("rgb") * 4, dtype=dtype), "y": list("uvu") * 4})
    assert frame.dm.tree_fit("y", algorithm="cart").n_nodes == 3


def test_a_new_level_does_not_follow_missing_values():
    frame = pl.DataFrame({"tail": ["a", "b"] * 10 + [None] * 50, "y": ["flew"] * 20 + ["cancelled"] * 50})
    new = pl.DataFrame({"tail": ["new", None]})
    assert predict_values(frame.dm.tree_fit("y"), new) == ["flew", "cancelled"]


def test_cart_finds_xor():
    frame = pl.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    assert predict_values(frame.dm.tree_fit("y", algorithm="cart"), frame) == [0, 1, 1, 0]
    assert frame.dm.tree_fit("y", algorithm="cart", min_gain=0.01).n_nodes == 1


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_constant_and_all_null_columns_give_a_leaf(algorithm, engine):
    constant_columns = {"n": [None] * 3, "f": [np.nan] * 3, "s": pl.Series([None] * 3, dtype=pl.String), "c": [7] * 3}
    frame = pl.DataFrame(constant_columns | {"e": pl.Series([None] * 3, dtype=pl.Enum([])), "y": list("baa")})
    for rows, label in ((frame, "a"), (frame.head(1), "b"), (frame.head(2), "a")):
        assert predict_values(rows.dm.tree_fit("y", algorithm=algorithm, engine=engine), frame) == [label] * 3


@pytest.mark.parametrize(
    "y",
    [
        pl.Series([True, False]),
        pl.Series([2.0, -1.0]),
        pl.Series([200, 3], dtype=pl.UInt8),
        pl.Series([2**62, -5]),
        pl.Series(["z", "a"], dtype=pl.Enum(["z", "m", "a"])),
        pl.Series(["z", "a"], dtype=pl.Categorical),
        pl.Series([date(2020, 1, 1), date(2019, 1, 1)]),
    ],
    ids=lambda y: str(y.dtype),
)
def test_predictions_have_the_dtype_of_the_target(y):
    frame = pl.DataFrame({"*": [1, 2, 3], "^y$": y.clone().extend_constant(None, 1)})
    tree = frame.dm.tree_fit("^y$", algorithm="cart")
    assert (tree.n_rows, tree.classes) == (2, y.sort().to_list())
    assert frame.head(2).dm.predict(tree)["prediction"].equals(y, check_dtypes=True)


def test_a_deep_chain_needs_no_recursion():
    frame = pl.DataFrame({"x": range(2000), "y": [0, 1] * 1000})
    tree = frame.dm.tree_fit("y", algorithm="cart")
    assert (tree.depth, tree.n_leaves) == (1999, 2000)
    raised = frame.head(1200).dm.tree_fit(
        "y", algorithm="cart", prune="pessimistic", subtree_raising=True, max_depth=60
    )
    assert raised.n_leaves < 60


@pytest.mark.parametrize("class_weight", ["balanced", {"rare": 20}])
def test_class_weights_move_the_prediction_but_not_the_support(class_weight):
    frame = pl.DataFrame({"x": [0] * 800 + [1] * 200, "y": ["common"] * 950 + ["rare"] * 50})
    assert set(predict_values(frame.dm.tree_fit("y"), frame)) == {"common"}
    tree = frame.dm.tree_fit("y", class_weight=class_weight)
    assert tree.rules().select("prediction", "support").rows() == [("common", 800), ("rare", 200)]


def test_regression_keeps_small_differences_beside_large_ones():
    y = [0.1, 0.1, 0.3, 1e12, 1e12 + 1, 1e12 + 1]
    frame = pl.DataFrame({"x": range(6), "y": y})
    for engine in ENGINES:
        tree = frame.dm.tree_fit("y", algorithm="cart", task="regress", engine=engine)
        assert (tree.n_leaves, predict_values(tree, frame)) == (4, y)


@pytest.mark.parametrize(
    ("method", "thresholds"), [("width", [10.0, 20.0]), ("depth", [1.5, 6.0]), ("cluster", [6.0, 19.5])]
)
def test_buckets_are_made_at_the_node(method, thresholds):
    frame = pl.DataFrame({"x": [0.0, 1, 2, 3, 9, 30], "y": list("aabbcd")})
    tree = frame.dm.tree_fit("y", algorithm="id3", continuous_split=method, bins=3, max_depth=1)
    assert tree.table.cuts[0].to_list() == thresholds
    if method == "width":
        assert (tree.table.rows[2], predict_values(tree, pl.DataFrame({"x": [15.0]}))) == (0, ["a"])


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
@pytest.mark.parametrize(
    ("x", "options", "text"),
    [
        ([80.5, 80.52], {"algorithm": "cart"}, "x <= 80.51:"),
        ([1 / 3, 0.7], {"algorithm": "cart"}, "x <= 0.5:"),
        ([0.1, 0.2], {"algorithm": "c45"}, "x <= 0.1:"),
    ],
)
def test_thresholds_are_short_decimals(x, options, text, dtype):
    frame = pl.DataFrame({"x": pl.Series(x * 3, dtype=dtype), "y": [0, 1] * 3})
    tree = frame.dm.tree_fit("y", **options)
    assert text in str(tree)
    assert predict_values(tree, frame) == [0, 1] * 3


def test_thresholds_after_scaling_are_short_in_the_original_units():
    frame = pl.DataFrame({"x": [3.7, 30.1, 30.9, 77.3], "y": [0, 0, 1, 1]})
    pipeline = pdm.Recipe().normalize("x").tree_fit("y", algorithm="cart").fit(frame)
    assert frame.dm.predict(pipeline, explain=True)["prediction_reason"][0] == "x <= 30.5"


def test_equal_width_edges_are_short_decimals():
    frame = pl.DataFrame({"x": np.arange(8) / 10, "y": list("aabcdefg")})
    tree = frame.dm.tree_fit("y", algorithm="id3", continuous_split="width", bins=7)
    assert tree.table.cuts[0].to_list() == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]


def test_many_integer_classes_need_a_task():
    frame = pl.DataFrame({"x": range(400), "y": range(400)})
    with pytest.raises(pdm.DataError, match=r'task="regress".*task="classify"'):
        frame.dm.tree_fit("y")
    assert len(frame.dm.tree_fit("y", task="classify").classes) == 400


def test_an_ordinal_is_split_in_its_order_unless_listed_as_nominal():
    size = pl.Series(["small", "medium", "large"] * 2, dtype=pl.Enum(["small", "medium", "large"]))
    frame = pl.DataFrame({"size": size, "code": [1, 2, 3] * 2, "y": list("aba") * 2})
    for name in ("size", "code"):
        assert frame.dm.tree_fit("y", name, algorithm="cart").n_leaves == 3
        assert frame.dm.tree_fit("y", name, algorithm="cart", nominal=name).n_leaves == 2
    assert frame.dm.tree_fit("y", "size", algorithm="id3").depth == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "z"}, pdm.ColumnError, "no column 'z'"),
        ({"features": ["x", "y"]}, pdm.ColumnError, "cannot be a feature"),
        ({"features": "list"}, pdm.DtypeError, "'list' is List"),
        ({"target": "real"}, pdm.DataError, 'task="regress"'),
        ({"target": "id"}, pdm.LimitError, "1,000 classes"),
        ({"target": "none"}, pdm.DataError, "no row has a value"),
        ({"target": "huge", "task": "regress"}, pdm.DataError, "infinite"),
        ({"features": "text"}, pdm.DtypeError, "'text' is text but holds numbers"),
        ({"weight": "signed"}, pdm.DataError, "holds -1"),
        ({"weight": "none"}, pdm.DataError, "holds None"),
        ({"class_weight": {9: 2}}, pdm.OptionError, "names 9"),
        ({"algorithm": "j48"}, pdm.OptionError, "one of 'auto'"),
        ({"criterion": "gini", "task": "regress"}, pdm.OptionError, "is invalid for task"),
        ({"alpha": 0.1, "prune": None}, pdm.OptionError, "alpha=0.1 requires"),
        ({"validation": 1.5}, pdm.OptionError, "validation must be"),
        ({"max_depth": -1}, pdm.OptionError, "max_depth must be"),
        ({"memory_limit": "lots"}, pdm.OptionError, "memory_limit must be"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(options, error, message):
    count = np.arange(1200)
    frame = pl.DataFrame({"x": count % 7, "y": count % 2, "real": count / 7, "id": count, "signed": count - 1})
    frame = frame.with_columns(list=pl.concat_list("x"), none=None, huge=np.inf, text=pl.col("real").cast(pl.String))
    with pytest.raises(error, match=message):
        frame.dm.tree_fit(**{"target": "y", "features": "x"} | options)


def test_no_rows_is_an_error():
    frame = make_random_table(0, 10).clear()
    for empty in (frame, frame.lazy()):
        with pytest.raises(pdm.DataError, match="nothing to learn"):
            empty.dm.tree_fit("y")
