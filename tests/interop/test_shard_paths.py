import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import polars as pl
import pytest
from distributed import Client

import polars_dm as pdm
from polars_dm.interop.shard_paths import build_output_paths


@pytest.fixture(scope="module")
def client():
    with Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None) as client:
        yield client


@pytest.fixture(autouse=True)
def input_paths(tmp_path, monkeypatch):
    """Two files in "in put", which "link" points at. "nested_link" points at a subdirectory of it."""
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / "in put" / name for name in ("a#1.parquet", "b.parquet")]
    for index, path in enumerate(paths):
        pl.DataFrame({"x": [index]}).write_parquet(path, mkdir=True)
    Path("in put/nested").mkdir()
    Path("link").symlink_to("in put")
    Path("nested_link").symlink_to("in put/nested")
    return paths


@pytest.mark.parametrize(
    "files",
    [
        ["file://{root}/in put/a#1.parquet", "file://{root}/in put/b.parquet"],
        ["file://{root}/in%20put/a%231.parquet", "file:{root}/in put/b.parquet"],
        ["file://localhost{root}/in put/a*.parquet", "in put/b.parquet"],
        "file://{root}/in put/*.parquet",
        "file://{root}/in%20put/**/*.parquet",
        "link/*.parquet",
        "nested_link/../*.parquet",
        "./in put/nested/../*.parquet",
    ],
    ids=str,
)
def test_sink_never_overwrites_an_input(files, client, input_paths, tmp_path):
    is_pattern = isinstance(files, str)
    files = files.format(root=tmp_path) if is_pattern else [file.format(root=tmp_path) for file in files]
    shards = pdm.Shards(files, client, lambda part: part.select(pl.col("x") + 10))
    for directory in ("in put", "link", "nested_link/..", "absent/../link", (tmp_path / "in put").as_uri()):
        with pytest.raises(pdm.OptionError, match="holds the input files"):
            shards.sink_parquet(directory)
    output_paths = shards.sink_parquet("out")
    assert output_paths == [tmp_path / "out" / path.name for path in input_paths]
    assert pl.read_parquet(output_paths)["x"].to_list() == [10, 11]
    assert pl.read_parquet(input_paths)["x"].to_list() == [0, 1]


@pytest.mark.parametrize(
    ("link_target", "message"), [("in put/b.parquet", "holds the input"), ("out/b.parquet", "two inputs")]
)
def test_output_that_links_to_another_shard_raises(client, input_paths, tmp_path, link_target, message):
    Path("out").mkdir()
    Path("out/a#1.parquet").symlink_to(tmp_path / link_target)
    with pytest.raises(pdm.OptionError, match=message):
        pdm.Shards(input_paths, client).sink_parquet("out")


def test_invalid_files_raise(client, tmp_path):
    for files, message in [
        (["link/b.parquet", f"file://{tmp_path}/in put/b.parquet"], "listed twice"),
        (f"file://{tmp_path}/*.absent", "a pattern that matches"),
        (f"file://{tmp_path}", "a pattern that matches"),
    ]:
        with pytest.raises(pdm.OptionError, match=message):
            pdm.Shards(files, client)
    with pytest.raises(pdm.OptionError, match="storage_options must be a dict"):
        pdm.Shards("link/b.parquet", client, storage_options="key")


def test_remote_outputs_stay_inside_the_output_directory(tmp_path):
    urls = ["https://host/a/1.parquet?signature=x/y", "https://host/a/../b/1.parquet"]
    assert build_output_paths(urls, "out") == [tmp_path / "out" / name / "1.parquet" for name in "ab"]


@pytest.fixture
def storage_options(input_paths, monkeypatch):
    """Options for a mock S3 server with two objects, which accepts only their access key."""
    objects = {f"data/{index}.parquet": path.read_bytes() for index, path in enumerate(input_paths)}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers = 200, {"Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT", "ETag": "1"}
            if "Credential=valid/" not in self.headers["Authorization"]:
                status, body = 403, b""
            elif "list-type" in self.path:
                entries = "".join(
                    f"<Contents><Key>{key}</Key><Size>{len(data)}</Size>"
                    "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                    for key, data in objects.items()
                )
                body = f"<ListBucketResult>{entries}</ListBucketResult>".encode()
            else:
                body = objects[self.path.removeprefix("/bucket/")]
                if byte_range := self.headers["Range"]:
                    first, last = byte_range.removeprefix("bytes=").split("-")
                    start = int(first) if first else max(0, len(body) - int(last))
                    stop = min(int(last) + 1, len(body)) if first and last else len(body)
                    headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(body)}"
                    status, body = 206, body[start:stop]
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def do_HEAD(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        options = {
            "aws_endpoint_url": f"http://127.0.0.1:{server.server_port}",
            "aws_allow_http": "true",
            "aws_region": "us-east-1",
            "aws_secret_access_key": "secret",
        }
        # A scan that loses `storage_options` then reaches this server too, and is rejected.
        for name, value in (options | {"aws_access_key_id": "invalid"}).items():
            monkeypatch.setenv(name.upper(), value)
        yield options | {"aws_access_key_id": "valid"}
        server.shutdown()


def test_storage_options_reach_the_glob_and_the_workers(client, storage_options):
    shards = pdm.Shards("s3://bucket/data/*.parquet", client, storage_options=storage_options)
    output_paths = shards.sink_parquet("out")
    assert [path.name for path in output_paths] == ["0.parquet", "1.parquet"]
    assert pl.read_parquet(output_paths)["x"].to_list() == [0, 1]
