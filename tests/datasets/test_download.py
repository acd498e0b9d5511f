import functools
import hashlib
import http.server
import threading

import pytest

import difflow as dfl
from difflow.datasets import malpasset_dam
from difflow.datasets.download import Remote, fetch

CONTENT = b"a small mesh"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A file on a local server, and an empty cache."""
    monkeypatch.delenv("DIFFLOW_DATA", raising=False)
    monkeypatch.setenv("DIFFLOW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "mesh.slf").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Remote(
            "case/mesh.slf",
            hashlib.sha256(CONTENT).hexdigest(),
            f"http://127.0.0.1:{server.server_port}/mesh.slf",
        )
        server.shutdown()


def test_a_file_is_downloaded_once(served, tmp_path):
    assert fetch(served).read_bytes() == CONTENT
    (tmp_path / "mesh.slf").unlink()
    assert fetch(served) == tmp_path / "cache/case/mesh.slf"


def test_a_changed_or_missing_download_is_refused_and_not_kept(served, tmp_path):
    (tmp_path / "mesh.slf").write_bytes(b"something else")
    with pytest.raises(dfl.InputError, match="SHA256"):
        fetch(served)
    (tmp_path / "mesh.slf").unlink()
    with pytest.raises(dfl.InputError, match=r"(?s)404.*set DIFFLOW_DATA"):
        fetch(served)
    assert not list((tmp_path / "cache").rglob("*.slf"))


def test_a_mirror_is_checked_and_never_falls_back_to_a_download(served, tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFLOW_DATA", str(tmp_path))
    assert fetch(served._replace(name="mesh.slf")) == tmp_path / "mesh.slf"
    with pytest.raises(dfl.InputError, match="does not exist"):
        fetch(served)
    with pytest.raises(dfl.InputError, match="checksum differs"):
        fetch(served._replace(name="mesh.slf", sha256="0" * 64))


def test_addresses_and_checksums_are_those_of_the_mirrors_manifest(real_data):
    if not (real_data / "manifest.tsv").exists():
        pytest.skip("the mirror has no manifest")
    rows = {tuple(line.split("\t")) for line in (real_data / "manifest.tsv").read_text().splitlines()}
    assert {malpasset_dam.COARSE, malpasset_dam.FINE} <= rows
