import numpy as np
import polars as pl
import pytest
from sklearn.preprocessing import OneHotEncoder

import polars_dm as pdm
from polars_dm.core.conditions import Condition
from polars_dm.core.schema import Field


@pytest.mark.parametrize("drop_first", [False, True])
def test_equals_scikit_learn(drop_first):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"a": rng.choice(list("dcab"), 50), "b": rng.choice(["x", "y z", "é"], 50)})
    encoder = OneHotEncoder(sparse_output=False, drop="first" if drop_first else None).fit(frame)
    result = frame.dm.one_hot(drop_first=drop_first)
    assert result.columns == list(encoder.get_feature_names_out())
    assert (result.to_numpy() == encoder.transform(frame)).all()


def test_each_kind_of_category_is_replaced_at_its_column_index():
    frame = pl.DataFrame(
        {
            "e": pl.Series(["lo", "lo"], dtype=pl.Enum(["lo", "hi"])),
            "n": [10, 2],
            "b": [True, False],
            "c": pl.Series(["z", "y"], dtype=pl.Categorical),
        }
    )
    assert frame.dm.one_hot().columns == ["e_lo", "e_hi", "n", "b_false", "b_true", "c_y", "c_z"]
    assert frame.dm.one_hot("n").select("n_2", "n_10").rows() == [(0, 1), (1, 0)]


def test_an_unseen_value_is_not_treated_as_missing():
    pipeline = pdm.Recipe().one_hot().fit(pl.DataFrame({"s": ["a", "b", None]}))
    new = pl.DataFrame({"s": ["b", "new", None]}, schema={"s": pl.Categorical})
    assert pipeline.transform(new).rows() == [(0, 1), (0, 0), (None, None)]


def test_a_column_without_values_leaves_the_rows():
    frame = pl.DataFrame({"s": [None, None], "x": [1, 2]}, schema_overrides={"s": pl.String})
    assert frame.dm.one_hot().to_dict(as_series=False) == {"x": [1, 2]}


def test_invalid_input_raises():
    with pytest.raises(pdm.LimitError, match="'id' has more than 1,000"):
        pl.DataFrame({"id": range(1001)}).cast(pl.String).dm.one_hot("id")
    with pytest.raises(pdm.ColumnError, match="'a_x'"):
        pl.DataFrame({"a": ["x"], "a_x": [1]}).dm.one_hot()
    with pytest.raises(pdm.DtypeError, match="'x' is Float64"):
        pl.DataFrame({"x": [0.5]}).dm.one_hot("x")
    with pytest.raises(pdm.ColumnError, match="leak"):
        pdm.Recipe().one_hot("y").bayes_fit("y").fit(pl.DataFrame({"x": [1, 2], "y": ["a", "b"]}))


@pytest.mark.parametrize(
    ("span", "levels", "negated"),
    [((0, None), ("b",), False), ((None, 0), ("b",), True), ((None, None), (), True), ((1, None), (), False)],
)
def test_a_condition_on_an_indicator_is_restated_on_the_category(span, levels, negated):
    (step,) = pdm.Recipe().one_hot().fit(pl.DataFrame({"s": ["a", "b"]})).steps
    condition = Condition(Field("s_b", pl.UInt8(), "continuous"), intervals=(span,), missing=True)
    expected = Condition(Field("s", pl.String(), "nominal"), levels=levels, negated=negated, missing=True)
    assert step.invert_condition(condition) == expected


@pytest.mark.parametrize("levels", [255, 256, 257])
def test_each_level_has_one_indicator_around_the_size_of_a_byte(levels):
    pipeline = pdm.Recipe().one_hot("code").fit(pl.DataFrame({"code": range(levels)}))
    ones = pipeline.transform(pl.DataFrame({"code": range(levels + 1)})).to_numpy()
    assert ones.tolist() == [[int(row == index) for index in range(levels)] for row in range(levels + 1)]
