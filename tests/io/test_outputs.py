"""xarray, VTK and pictures of a run."""

import base64
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import meshio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tanks import MESH, Tanks

import difflow as dfl
from difflow import lbm, observe, plot

pytestmark = pytest.mark.xdist_group("outputs")
GRID = dfl.Grid(size=(0.4, 0.3, 0.2), cells=(4, 3, 2), origin=(1, 2, 3))


@pytest.fixture(scope="module")
def run():
    model = lbm.LatticeBoltzmann(GRID, viscosity=0.1, max_speed=1, solid=lambda x, y, z: x + y + z > 6.7)
    initial = {"velocity": lambda x, y, z: (0.1 * (x - 1), 0.1 * (y - 2), 0.1 * (z - 3))}
    return dfl.simulate(model, initial=initial, until=0.02, record={"film": observe.Snapshots("velocity", every=0.01)})


def read_image(path):
    """By the VTK file format's own rules: x runs fastest, and each array follows its length."""
    image = ElementTree.parse(path).find("ImageData")
    arrays = {}
    for array in image.iter("DataArray"):
        content = base64.b64decode(array.text)
        assert int.from_bytes(content[:8], "little") == len(content) - 8
        values = np.frombuffer(content[8:], array.get("type").lower())
        arrays[array.get("Name")] = values.reshape(-1, int(array.get("NumberOfComponents")))
    return image.attrib, arrays


def test_xarray_labels_fields_and_snapshots(run):
    last, film = run.to_xarray(), run.to_xarray("film")
    assert last.stress.dims == ("x", "y", "z", "component", "normal") and last.pressure.attrs["units"] == "Pa"
    assert_array_equal(last.wet, run.wet)
    assert_allclose(film.time, [0, 0.01, 0.02])
    start = film.velocity.sel(time=0, x=1.15, y=2.25, z=3.05, method="nearest")
    assert_allclose([start.sel(component=axis) for axis in "xyz"], [0.015, 0.025, 0.005], rtol=1e-5)
    with pytest.raises(dfl.InputError, match='It has: "film"'):
        run.to_xarray("maps")


def test_vtk_puts_each_value_in_its_cell(run, tmp_path):
    series = dfl.write_vtk(tmp_path / "a & b.1", run, "film")
    frames = list(ElementTree.parse(series).iter("DataSet"))
    assert [float(frame.get("timestep")) for frame in frames] == [0, 0.01, 0.02]
    box, arrays = read_image(tmp_path / frames[0].get("file"))
    assert box["WholeExtent"] == "0 4 0 3 0 2" and box["Origin"] == "1.0 2.0 3.0"
    assert_allclose(arrays["velocity"][[1, 4, 12]], 0.005 + 0.01 * np.eye(3), rtol=1e-5)
    assert arrays["wet"][:, 0].tolist() == 23 * [1] + [0]
    assert read_image(dfl.write_vtk(tmp_path / "last.vti", run))[1]["stress"].shape == (24, 9)
    with pytest.raises(dfl.InputError, match=r"is written as \.vti"):
        dfl.write_vtk(tmp_path / "last.vtk", run)


def test_a_mesh_run_is_labelled_and_written_too(tmp_path):
    run = dfl.simulate(Tanks(), initial={"depth": np.arange(5.0)}, until=0)
    written = meshio.read(dfl.write_vtk(tmp_path / "tanks", run))
    assert_allclose(written.points[written.cells[0].data].mean(axis=1)[:, :2], MESH.centroids)
    assert_array_equal(written.cell_data["depth"][0], np.arange(5))
    assert_array_equal(run.to_xarray().depth.x, MESH.centroids[:, 0])


def test_a_slice_shows_the_plane_that_was_asked_for(run):
    x, y, z = GRID.coordinates
    ax = plot.field(GRID, x + 10 * y + 100 * z, plane={"y": 2.25}, solid=~run.wet, label="$x")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x (m)", "z (m)") and np.allclose(ax.get_ylim(), (3, 3.2))
    assert_allclose(ax.images[0].get_array()[1, 0], 1.05 + 22.5 + 315)
    assert ax.images[0].get_array().mask[1, 3]

    ax = plot.streamlines(GRID, np.stack([0 * x + 9, 0 * x + 1, 0 * x + 1], axis=-1), plane={"x": 1.1})
    steps = np.concatenate([np.diff(line, axis=0) for line in ax.collections[0].get_segments()])
    assert_allclose(steps[:, 0], steps[:, 1], atol=1e-9)
    with pytest.raises(dfl.InputError, match="outside the grid"):
        plot.field(GRID, x, plane={"z": 0})
    plt.close("all")
