"""A user's names stay text in every kind of result."""

import csv
from xml.etree import ElementTree

import meshio
import netCDF4
import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose

import difflow as dfl
from difflow import observe
from difflow import shallow_water as sw

pytestmark = pytest.mark.xdist_group("names")
# With how each is shown.
NAMES = {name: name for name in ("oil & <grease> \"A\" 'B' &amp;", "NO₃/Łódź", "wet", "time")} | {"a\0\tb": r"a\x00\tb"}
VALUES = {name: 1.0 + number for number, name in enumerate(NAMES)}


@pytest.fixture(scope="module")
def run():
    model = sw.ShallowWater(dfl.Mesh.rectangle(size=(2, 1), cells=(2, 1)), solutes=dict.fromkeys(NAMES, sw.Solute()))
    record = {"film": observe.Snapshots(list(NAMES), times=[0]), "gauge": observe.Gauges("depth", 3 * [(1, 0.5)], [0])}
    return dfl.simulate(model, initial={"depth": 1.0} | VALUES, until=0, record=record)


def test_in_vtk(run, tmp_path):
    arrays = meshio.read(dfl.write_vtk(tmp_path / "last", run)).cell_data
    assert_allclose([arrays[shown][0][0] for shown in NAMES.values()], list(VALUES.values()))
    assert arrays["wet_"][0].all()


def test_in_ugrid(run, tmp_path):
    with netCDF4.Dataset(dfl.write_ugrid(tmp_path / "last", run)) as file:
        found = {getattr(variable, "long_name", ""): np.ravel(variable[...])[0] for variable in file.variables.values()}
    assert_allclose([found[shown] for shown in NAMES.values()], list(VALUES.values()))


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_in_a_geotiff(run, tmp_path, name):
    with rasterio.open(dfl.write_geotiff(tmp_path / "map", run, name)) as raster:
        assert raster.descriptions == (NAMES[name],) and raster.read(1)[0, 0] == VALUES[name]


def test_in_xarray(run):
    last = run.to_xarray()
    assert last.wet.all() and last.time == 0 and (last.wet_[0], last.time_[0]) == (VALUES["wet"], VALUES["time"])


def test_in_a_table(run, tmp_path):
    path = dfl.write_gauges(tmp_path / "gauges.csv", run, "gauge", ["=1+1", 'Mill, "old"', "007"], unit="m")
    header = list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))[1]
    assert header[1:] == ["'=1+1 (m)", 'Mill, "old" (m)', "007 (m)"]


def test_a_shorter_vtk_series_leaves_none_of_the_earlier_frames(run, tmp_path):
    series = ElementTree.parse(path := dfl.write_vtk(tmp_path / "film", run, "film"))
    for name in ("000001.vtu", "mine.vtu"):
        (tmp_path / "film_frames" / name).touch()
        ElementTree.SubElement(series.find("Collection"), "DataSet", file=f"film_frames/{name}")
    series.write(path)
    dfl.write_vtk(path, run, "film")
    assert sorted(frame.name for frame in (tmp_path / "film_frames").iterdir()) == ["000000.vtu", "mine.vtu"]
