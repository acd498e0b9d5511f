"""A case file reaches all that the readers of tables do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import difflow as dfl
from difflow.cases.entries import Entry
from difflow.cases.points import read_points
from difflow.cases.series import forcing, rain

START = pd.Timestamp("2024-03-14T06:00").to_pydatetime()
MESH = dfl.Mesh.rectangle(size=(10, 10), cells=(1, 1))


@pytest.fixture
def entry(tmp_path):
    def entry(table, options=""):
        (tmp_path / "a.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
        (tmp_path / "case.toml").write_text(f'item = {{ file = "a.csv"{options} }}', encoding="utf-8")
        return Entry.of_file(tmp_path / "case.toml")["item"]

    return entry


def test_serial_days_are_put_on_the_clock_of_the_case(entry):
    series = forcing(entry("time,Q\n45365.25,1\n45365.2916666667,20\n45365.3333333333,1\n"), START, "m³/s")
    assert np.trapezoid(series.values, series.times) == 75600


def test_options_reach_the_reader(entry, tmp_path):
    table = "time,Ροή\n0,1\n0,3\n30,-1\n60,4\n".encode("cp1253")
    options = ', encoding = "cp1253", column = "Ροή", gaps = [-1]'
    with pytest.raises(dfl.InputError, match='repeated = "mean"'):
        forcing(entry(table, options), None, None)
    assert forcing(entry(table, options + ', repeated = "mean"'), None, None).values.tolist() == [2, 4]
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"time": [0, 60], "Q": [5, 6]}).to_excel(book, sheet_name="Flow")
        pd.DataFrame({"x": [1], "y": [2]}).to_excel(book, sheet_name="Points")
    content = (tmp_path / "a.xlsx").read_bytes()
    assert forcing(entry(content, ', sheet = "Flow"'), None, None).values.tolist() == [5, 6]
    assert read_points(entry(content, ", sheet = 2"), MESH).rows.tolist() == [[1, 2]]


def test_rain_that_may_be_a_running_total_must_be_said_to_be(entry):
    table = "time (min),rain (mm)\n0,0\n15,0.9\n30,2.7\n"
    with pytest.raises(dfl.InputError, match=r"running total.*cumulative = true"):
        rain(entry(table), START)
    assert_allclose(rain(entry(table, ", cumulative = true"), START).rates.values[1:3], [1e-6, 2e-6], rtol=1e-6)


@pytest.mark.parametrize(
    "table",
    [
        "name,x (ft),y (ft),level (centimetres)\nA,10,20,150\nB,5,5,9999\n",
        "name x y level\n- ft ft cm\nA 10 20 150\nB 5 5 NaN\n",
        "Coordinates in feet\nLevels in cm\n,Level,Northing,Easting,name\n0,150,20,10,A\n1,,5,5,B\n",
    ],
)
def test_points_are_in_the_units_that_they_state(table, entry):
    points = read_points(entry(table), MESH, with_values=True)
    assert points.names == ("A", "B")
    assert_allclose(points.rows, [[3.048, 6.096, 1.5], [1.524, 1.524, np.nan]])


@pytest.mark.parametrize("header, message", [("x (chains),y", "is not known"), ("x (cfs),y", "must convert to m")])
def test_points_in_an_unknown_or_wrong_unit_are_refused(header, message, entry):
    with pytest.raises(dfl.InputError, match=message):
        read_points(entry(f"{header}\n1,2\n"), MESH)


def test_a_series_holds_its_ends_only_if_told(entry):
    table = "time,Q\n0,1\n60,4\n"
    assert forcing(entry(table, ", hold = true"), None, None).hold and not forcing(entry(table), None, None).hold


def test_a_column_of_the_wrong_kind_is_no_rain_or_discharge(tmp_path):
    (tmp_path / "a.csv").write_text("time,Ford (mm)\n0,0.2\n60,0.4\n")
    depths = dfl.read_gauges(tmp_path / "a.csv").series()
    with pytest.raises(dfl.InputError, match=r"rain needs values in m/s.*rain\(\)"):
        dfl.shallow_water.ShallowWater(MESH, rain=depths)
    with pytest.raises(dfl.InputError, match="Discharge needs values in m³/s"):
        dfl.shallow_water.Discharge(depths)
