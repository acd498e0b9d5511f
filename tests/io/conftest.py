import pytest


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    """Writes text or bytes, and gives the path. It lasts for a module, so that property tests may use it."""
    path = tmp_path_factory.mktemp("tables") / "record.txt"

    def save(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
