import numpy as np
import pytest
from numpy.testing import assert_allclose

import difflow as dfl

CORNERS = np.array([(1, 1, 1), (9, 1.5, 1), (1, 9, 2), (2.5, 2, 9)])
TRIANGLES = CORNERS[[(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)]]


def as_text(triangles):
    facets = (
        " facet normal 0 0 0\n  outer loop\n"
        + "".join(f"   vertex {x:e} {y:e} {z:e}\n" for x, y, z in corners)
        + "  endloop\n endfacet\n"
        for corners in triangles
    )
    return "solid wedge\n" + "".join(facets) + "endsolid wedge\n"


def as_binary(triangles, header=b""):
    rows = (bytes(12) + corners.astype("<f4").tobytes() + bytes(2) for corners in triangles)
    return header.ljust(80) + len(triangles).to_bytes(4, "little") + b"".join(rows)


TEXT = as_text(TRIANGLES)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.upper().replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        TEXT.replace(" ", "\t").replace("\n", "\r").encode("utf-16"),
        (as_text(TRIANGLES[:1]) + as_text(TRIANGLES[1:] + 1e-7)).encode(),
        as_binary(TRIANGLES),
        as_binary(TRIANGLES[:, ::-1], b"solid, but binary") + b"\n",
    ],
    ids=["text", "upper case", "utf-16", "two solids", "binary", "padded binary"],
)
def test_every_form_gives_the_same_solid(content, tmp_path):
    (path := tmp_path / "wedge.stl").write_bytes(content)
    solid = dfl.read_stl(path, scale=1e-3, offset=(1, 0, 0))
    assert_allclose(np.sort(solid.triangles, axis=1), np.sort(TRIANGLES * 1e-3 + (1, 0, 0), axis=1), atol=1e-8)
    mask = solid.mask(dfl.Grid(size=(0.01, 0.01, 0.01), cells=(50, 50, 50), origin=(1, 0, 0)))
    assert_allclose(mask.mean() * 1000, abs(np.linalg.det(CORNERS[1:] - CORNERS[0])) / 6, rtol=0.01)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_binary(TRIANGLES)[:-20], "cut short"),
        (b"a,b\n1,2\n", "no STL file"),
        (as_text(TRIANGLES[:3]).encode(), r"holes: 3 edges .* the first at \(1, 9, 2\)"),
        (TEXT[:-60].encode(), "facets cannot be read"),
        (TEXT.replace(".", ",").encode(), "decimal points"),
        (as_binary(TRIANGLES * np.nan), "must be finite"),
    ],
    ids=["cut binary", "table", "open", "cut text", "commas", "nan"],
)
def test_a_bad_file_gets_its_name_and_the_cause(content, message, tmp_path):
    (path := tmp_path / "wedge.stl").write_bytes(content)
    with pytest.raises(dfl.InputError, match=f"wedge.stl: .*{message}"):
        dfl.read_stl(path)
