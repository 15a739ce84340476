import numpy as np
import polars as pl
import pytest

from polars_dm.core.decimals import choose_thresholds, round_to_dtype, shorten_decimals

FLOATS = [(pl.Float64(), np.float64), (pl.Float32(), np.float32), (pl.Float16(), np.float16)]


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (80.5, 80.52, 80.51),
        (3, 8, 5.5),
        (1.9, 3, 2.45),
        (-0.1, 0.1, 0),
        (1_000_000, 1_000_003, 1_000_001.5),
        (0.123456789, 0.987654321, 0.6),
        (1.1e-30, 1.3e-30, 1.2e-30),
        (0.7, 0.7, 0.7),
        (0.7, np.inf, 0.7),
        (-np.inf, 1, -np.inf),
    ],
)
@pytest.mark.parametrize(("dtype", "numpy_dtype"), FLOATS[:2])
def test_thresholds_are_short(lower, upper, expected, dtype, numpy_dtype):
    assert choose_thresholds([numpy_dtype(lower)], [numpy_dtype(upper)], dtype).tolist() == [expected]


@pytest.mark.parametrize(("dtype", "numpy_dtype"), FLOATS)
def test_thresholds_separate_any_two_values(dtype, numpy_dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(8_000), numpy_dtype)
    values = values[np.isfinite(values)]
    limits = np.finfo(numpy_dtype)
    extremes = np.array([0, limits.smallest_subnormal, limits.max, limits.min, np.inf, -np.inf], numpy_dtype)
    values = np.unique(np.concatenate([values, np.nextafter(values, numpy_dtype(0)), extremes]))
    for step in (1, 2, 7):
        lower, upper = values[:-step], values[step:]
        rounded = round_to_dtype(choose_thresholds(lower, upper, dtype), dtype)
        assert ((lower <= rounded) & (rounded < upper)).all()


def test_no_shorter_decimal_is_within_the_tolerance():
    generator = np.random.default_rng(1)
    values, tolerances = generator.normal(0, 100, 500), 10 ** generator.uniform(-9, 2, 500)
    expected = [
        next(round(value, digits) for digits in range(-5, 17) if abs(round(value, digits) - value) <= tolerance)
        for value, tolerance in zip(values.tolist(), tolerances.tolist(), strict=True)
    ]
    assert shorten_decimals(values, tolerances).tolist() == expected
