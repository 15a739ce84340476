"""Running Weka's J48, from Debian's `weka` package, on a frame."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import polars as pl

from tests.benchmarks.harness import Seconds

JAR = os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar")
TIMEOUT_SECONDS = 90


def format_arff(frame):
    """Levels are numbered in sort order, so nothing needs quoting."""
    frame = frame.with_columns(pl.col(pl.String).rank("dense").cast(pl.String))
    lines = ["@relation data"]
    for index, column in enumerate(frame):
        levels = ",".join(map(str, range(1, column.drop_nulls().n_unique() + 1)))
        lines.append(f"@attribute a{index} " + (f"{{{levels}}}" if column.dtype == pl.String else "numeric"))
    return "\n".join([*lines, "@data", frame.write_csv(include_header=False, null_value="?")])


def run_j48(frame, *options):
    """Return Weka's output for a tree that predicts the last column."""
    with tempfile.TemporaryDirectory() as directory:
        train, test = Path(directory, "train.arff"), Path(directory, "test.arff")
        text = format_arff(frame)
        train.write_text(text)
        test.write_text(text[: text.index("\n", text.index("@data") + 6)])
        command = ["java", "-Xmx16g", "-cp", JAR, "weka.classifiers.trees.J48", "-t", train, "-T", test]
        return subprocess.run(
            [*command, *options], capture_output=True, text=True, check=True, timeout=TIMEOUT_SECONDS
        ).stdout


def measure_j48_seconds(frame):
    """Return the build time that Weka reports, or `TIMEOUT_SECONDS` as a lower bound."""
    try:
        return Seconds(re.search(r"Time taken to build model: ([\d.]+)", run_j48(frame))[1])
    except subprocess.TimeoutExpired:
        return Seconds(TIMEOUT_SECONDS)
