"""Files that a release saved give the outputs that they gave in that release."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from tests.format_fixtures import compute_outputs, encode_column

DIRECTORY = Path(__file__).parent / "data" / "format_v1"
PATHS = sorted(DIRECTORY.glob("*.json"))
FRACTIONAL_NUMBER = re.compile(r"(\d+\.\d+)(?:e0)?")


def normalize_text(value):
    """Round the numbers in a string, since version 1 printed noise such as 80.50999999999999."""
    if isinstance(value, list):
        return list(map(normalize_text, value))
    if not isinstance(value, str):
        return value
    return FRACTIONAL_NUMBER.sub(lambda match: f"{float(match[1]):.12g}", value)


def assert_released_outputs(fitted, path):
    """Later releases may add columns to a report, so only the released columns are compared."""
    frame = pl.read_parquet(DIRECTORY / "input.parquet")
    outputs = compute_outputs(fitted, frame)
    # The file lists only the columns that differ from the input.
    expected_columns = {
        (output, column.name): encode_column(column)
        for output in {"transform", "predict"} & outputs.keys()
        for column in frame
        if column.name in outputs[output]
    }
    for line in path.with_suffix(".expected.jsonl").read_text("utf-8").splitlines():
        output, name, *column = json.loads(line)
        expected_columns[output, name] = column
    if path.stem == "normalized_target":
        # Version 1 predicted in normalized units, which was a fault.
        unscale = np.poly1d(np.polyfit(expected_columns["transform", "price"][1], frame["price"], 1))
        column = expected_columns["predict", "prediction"]
        column[1] = unscale(column[1]).tolist()
    for (output, name), (expected_dtype, expected) in expected_columns.items():
        dtype, values = encode_column(outputs[output][name])
        # Interval labels were strings, which do not sort in bin order.
        is_interval_enum = "interval" in path.stem and expected_dtype == "String" and dtype.startswith("Enum")
        assert dtype == expected_dtype or is_interval_enum, (output, name)
        if dtype.startswith("Float"):
            expected = [
                None if value is None else pytest.approx(value, rel=1e-9, nan_ok=True, abs=1e-12) for value in expected
            ]
            assert values == expected, (output, name)
        else:
            assert normalize_text(values) == normalize_text(expected), (output, name)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_version_1_file_gives_released_outputs_before_and_after_saving_again(path, tmp_path):
    fitted = pdm.load(path)
    assert_released_outputs(fitted, path)
    fitted.save(tmp_path / "saved.json")
    assert_released_outputs(pdm.load(tmp_path / "saved.json"), path)


def test_fixtures_cover_all_28_tags_of_version_1():
    texts = [path.read_text("utf-8") for path in PATHS]
    assert {json.loads(text)["format_version"] for text in texts} == {1}
    assert len({tag for text in texts for tag in re.findall(r'"type":"(\w+)"', text)}) == 28


def test_version_1_pipeline_scores_only_real_labels():
    frame, pipeline = (
        pl.read_parquet(DIRECTORY / "input.parquet"),
        pdm.load(DIRECTORY / "imputed_target.json"),
    )
    labelled = frame.drop_nulls("label").dm.predict(pipeline)
    expected = (labelled["prediction"] == labelled["label"]).mean()
    assert frame.dm.evaluate(pipeline).accuracy == pytest.approx(expected)
