import json

import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core import migrations
from tests.faults import dump_with_checksum


def test_every_earlier_version_has_a_migration_table():
    assert list(migrations.MIGRATIONS) == list(range(1, migrations.FORMAT_VERSION))


@pytest.mark.parametrize(("version", "field_name"), [(1, "first_name"), (2, "second_name"), (3, "rules")])
def test_migrations_run_in_order_from_the_version_of_the_file(tmp_path, monkeypatch, version, field_name):
    def make_rename(old_name, new_name):
        return lambda record: {new_name if name == old_name else name: record[name] for name in record}

    frame, path = pl.DataFrame({"x": [1.0, None, 3.0]}), tmp_path / "model.json"
    pdm.Recipe().impute("x", "mean").fit(frame).save(path)
    document = json.loads(path.read_text()) | {"format_version": version}
    document["content"]["steps"] = list(map(make_rename("rules", field_name), document["content"]["steps"]))
    path.write_text(dump_with_checksum(document))
    table = {
        1: {"columns": make_rename("first_name", "second_name")},
        2: {"columns": make_rename("second_name", "rules")},
    }
    monkeypatch.setattr(migrations, "MIGRATIONS", table)
    monkeypatch.setattr(migrations, "FORMAT_VERSION", 3)
    monkeypatch.setattr("polars_dm.core.model_file.FORMAT_VERSION", 3)
    assert pdm.load(path).transform(frame)["x"].to_list() == [1.0, 2.0, 3.0]
