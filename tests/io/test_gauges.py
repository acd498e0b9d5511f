import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import difflow as dfl

CLEAN = "time,Bridge,Wehr Süd\n0,1.25,2.5\n1800,1.5,\n3600,-0.75,3\n"
VALUES = [[1.25, 2.5], [1.5, np.nan], [-0.75, 3]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("gauges") / "levels.csv"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return dfl.read_gauges(path, **options)

    return read


def dated(*dates):
    return "date,Bridge,Wehr Süd\n{},1.25,2.5\n{},1.5,\n{},-0.75,3\n".format(*dates)


SAME = {
    "clean": CLEAN,
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR and Latin": CLEAN.replace("\n", "\r").encode("cp1252"),
    "UTF-16 and tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "quoted commas": 'time,Bridge,Wehr Süd\n0,"1,25","2,5"\n1800,"1,5",\n3600,"-0,75",3\n',
    "title and comments": "Flood of 2024,,\nStation,Bridge\n\n# levels\n" + CLEAN.replace("\n1800", "\n,,\n# x\n1800"),
    "commented header": "# " + CLEAN,
    "ragged and unsorted": "time,Bridge,Wehr Süd,\n3600,-0.75,3,,\n1800,1.5\n0,1.25,2.5\n0,1.25,2.5",
    "gap code": CLEAN.replace("1.5,", "1.5,-9999"),
    "spaces": 'time Bridge "Wehr Süd"\n  0  1.25 2.5\n1800 1.5  NaN\n3600 −0.75 3\n',
    "units": "time [h],Bridge (cm),Wehr Süd_mm\n0,125,2500\n0.5,150,\n1,-75,3000\n",
    "row of units": "time,Bridge,Wehr Süd\nmin,cm,m\n0,125,2.5\n30,150,\n60,-75,3\n",
    "units twice": "time (s),Bridge (m),Wehr Süd\ns,m,-\n" + CLEAN.split("\n", 1)[1],
    "datums": CLEAN.replace("Bridge", "Bridge (mAOD)").replace("Süd", "Süd [m ü. NN]"),
    "units in cells": "time,Bridge,Wehr Süd\n0 h,125 cm,2.5\n0.5 h,150 cm,\n1 h,-75 cm,3\n",
    "summary": CLEAN + "Mean,0.67,2.75\nEND OF DATA\n",
    "row numbers": ",time,Bridge,Wehr Süd\n0,0,1.25,2.5\n1,1800,1.5,\n2,3600,-0.75,3\n",
    "time last": "Bridge,Wehr Süd,time\n1.25,2.5,0\n1.5,,1800\n-0.75,3,3600\n",
    "remarks": "time,Bridge,Wehr Süd,Remarks\n0,1.25,2.5,ok\n1800,1.5,,lost\n3600,-0.75,3,\n",
    "clock": dated("0:00", "0:30:00", "1:00"),
    "zones": dated("2024-03-31T00:30Z", "2024-03-31T02:00+01:00", "2024-03-31 01:30:00 UTC"),
    "day first": dated("13/02/2024 23:00", "13/02/2024 23:30", "13/02/2024 24:00"),
    "month first": dated("2/13/24 11:30 AM", "2/13/24 12:00 PM", "2/13/24 12:30 PM"),
    "date and time": "date,time,Bridge,Wehr Süd\n1.2.2024,6:00,1.25,2.5\n1.2.2024,6:30,1.5,\n1.2.2024,7:00,-0.75,3\n",
}


@pytest.mark.parametrize("name", SAME)
def test_a_table_reads_the_same_however_it_was_saved(name, read):
    gauges = read(SAME[name])
    assert gauges.names == ("Bridge", "Wehr Süd")
    assert_array_equal(gauges.times, [0, 1800, 3600])
    assert_allclose(gauges.values, VALUES)


def test_names_stay_as_typed_and_wrapped_cells_are_one(read):
    table = read('time,"Old\r\nMill","№ 5, ½ km\n(cm)",6" pipe\0\n0,1,\uff12,3\n60,4,5,6\n')
    assert table.names == ("Old Mill", "№ 5, ½ km", '6" pipe')
    assert_allclose(table.values, [[1, 0.02, 3], [4, 0.05, 6]])


def stacked(header, *labels):
    return f"time,{header},flow\n" + "".join(f"{60 * row},{label},{row}.5\n" for row, label in enumerate(labels))


@pytest.mark.parametrize("options", [{}, {"columns": ["flow"]}], ids=["all", "picked"])
@pytest.mark.parametrize(
    "content, gauges",
    [
        (stacked("site", "Main", "Brook"), {"Main": [0.5], "Brook": [1.5]}),
        (stacked("Station Name", "Mill Lane", "", "Weir 2", ""), {"Mill Lane": [0.5, 1.5], "Weir 2": [2.5, 3.5]}),
        (stacked("gauge", "G1", "G1", "G2", "G2"), {"G1": [0.5, 1.5], "G2": [2.5, 3.5]}),
        (stacked("gauge_id", 101, 102, 101, 102), {"101": [0.5, 2.5], "102": [1.5, 3.5]}),
        (stacked("Parameter", "level (cm)", "Q", "level (cm)"), {"level": [0.005, 0.025], "Q": [1.5]}),
        ("date,site,flow\n2025-11-03,Main,15\n2025-11-03,Brook,1\n", {"Main": [15], "Brook": [1]}),
        ("id,time,flow\n7,0,15\n7,60,50\n8,30,1\n8,90,3\n", {"7": [15, 50], "8": [1, 3]}),
        ("time,Lieu,flow\n0,Pont,15\n60,Pont,50\n30,Gué,1\n90,Gué,3\n", {"Pont": [15, 50], "Gué": [1, 3]}),
        ("time,Lieu,flow\n0,Pont,15\n0,Gué,1\n60,Pont,50\n60,Gué,3\n", {"Pont": [15, 50], "Gué": [1, 3]}),
        ("time,river,flow\n0,A,1\n300,A,2\n600,A,3\n7,B,5\n", {"A": [1, 2, 3], "B": [5]}),
        ("site id,site name,t,flow\n7,Main,0,1\n8,Brook,0,2\n7,Main,9,3\n8,Brook,9,4\n", {"7": [1, 3], "8": [2, 4]}),
    ],
)
def test_a_row_for_each_site_gives_a_gauge_for_each(read, content, gauges, options):
    table = read(content, **options)
    assert table.names == tuple(gauges)
    for name, values in gauges.items():
        assert_allclose(table.series(name).values, values, rtol=1e-6)


def test_words_that_take_turns_under_any_header_are_refused(read):
    with pytest.raises(dfl.InputError, match=r'"Lieu" takes turns between "Pont", "Gué". Head it "site"'):
        read("time,Lieu,flow\n0,Pont,15\n30,Gué,1\n60,Pont,50\n90,Gué,3\n")


@pytest.mark.parametrize(
    "content",
    [
        stacked("site", "Main", "MAIN", "", "n/a"),
        stacked("gauge", 120, 121, 120, 121),
        stacked("Station", 1.5, 1.25, 1.5, 1.25),
        stacked("id", 1, 2, 3, 4),
        stacked("id", "ab", "cd", "ef", "gh"),
        stacked("quality", "Good", "Suspect", "Good", "Good"),
    ],
)
def test_one_site_readings_row_numbers_and_flags_are_no_stack(read, content):
    assert_array_equal(read(content).series("flow").values, [0.5, 1.5, 2.5, 3.5])


def test_options_settle_what_a_file_leaves_open(read):
    text = "date,a,b\n01/02/2024 06:00,1,2\n02/02/2024 06:00,3,4\n"
    gauges = read(text, day_first=True, start="2024-02-01", columns=["b"], unit="ft")
    assert gauges.start == datetime.datetime(2024, 2, 1)
    assert_allclose([gauges.times, gauges.values[:, 0]], [[21600, 108000], [0.6096, 1.2192]])
    spring = read("t,a\n2024-03-31 00:30,1\n2024-03-31 02:30,2\n", time_zone="Europe/London")
    assert_array_equal(spring.times, [0, 3600])


@pytest.mark.parametrize(
    "unit, in_si", [("m³/h", 1 / 3600), ("l/min", 1 / 60_000), ("ML/d", 0.011574), ("kcfs", 28.317), ("knots", 0.51444)]
)
def test_units_are_converted(read, unit, in_si):
    assert read(f"time,a ({unit})\n0,1\n").values.item() == pytest.approx(in_si, rel=1e-4)


@pytest.mark.parametrize(
    "heading",
    [
        *(f"time,a{unit}" for unit in (" (kl/d)", " (perches)", " [Ellen]", " (1000 ft)", " m3/tide", "_imgd")),
        *(f"time,a ({unit})" for unit in ("mm per tide", "m3 s", "m**9**9**9", "cfs x 1000", "0.1 m", "Mm3/d")),
        "time,a\ns,kl/d",
        "date,a\n,perches",
        "Unit: perches\ntime,a",
    ],
)
def test_an_unknown_unit_is_an_error_but_a_remark_is_not(read, heading):
    rows = "\n2024-03-14,2\n"
    with pytest.raises(dfl.InputError, match=r'the unit of "a.*" is not known.*Pass unit='):
        read(heading + rows)
    assert read(heading + rows, unit="cm").values.item() == 0.02
    assert read("time,a (left bank),b (u/s)\n0,1,2\n").names == ("a (left bank)", "b (u/s)")


@pytest.mark.parametrize(
    "clock, hours, values",
    [
        ("23:00 00:00 01:30", [23, 24, 25.5], [0, 1, 2]),
        ("23:00 24:00 00:30", [23, 24, 24.5], [0, 1, 2]),
        ("18:00 06:00 18:00", [18, 30, 42], [0, 1, 2]),
        ("03:00 02:00 01:00", [1, 2, 3], [2, 1, 0]),
    ],
)
def test_times_of_day_go_on_past_midnight(read, clock, hours, values):
    gauges = read("time,a\n" + "".join(f"{time},{row}\n" for row, time in enumerate(clock.split())))
    assert_array_equal([gauges.times / 3600, gauges.values[:, 0]], [hours, values])


@pytest.mark.parametrize(
    "content, message",
    [
        ("t,a\n01/02/2024,1\n", "line 2.*day_first"),
        ("t\ta\n0\t1,234\n", "line 2.*decimal="),
        ("t;a\n0;1,5\n1;2.5\n", "one decimal mark"),
        ("t,a\n0,1,5\n", "line 2 has 3 cells"),
        ("t,a\n0,1\n1,high\n", 'line 3 has "high" in column "a"'),
        ("t,a\n0,1\n0,2\n", "lines 2 and 3 have the same time.*repeated="),
        ("t,a\n0,1\nmean,1\n60,2\n", 'line 3 has the time "mean"'),
        ("t,a\n2024-01-01 00:00 IST,1\n", "two meanings. Pass time_zone"),
        ("t,a\n2024-01-01T00:00Z,1\n2024-01-01T01:00,1\n", "line 3.*no time zone"),
        ("time,a\n45365.25,1\n45365.5,2\n", 'line 2.*serial days. Pass time_unit="serial"'),
        ("id,x (m),level\nP1,5,2.5\n", 'Head that one "time"'),
        ("t,a,a\n0,1,2\n", 'two columns are named "a"'),
        ("t,a\n", "holds a time and then a number"),
        (b"PK\x03\x04....", "workbook"),
        (b"0,1\n" * (2**24 + 1), "over the limit"),
        ("Zeit [Takt],a\n0,1\n", '"Zeit .Takt." is not known.*Pass time_unit'),
        ("t,a\n11:00,1\n12:00,2\n1:00,3\n", 'line 4 goes back from "12:00" to "1:00"'),
    ],
    ids=range(17),
)
def test_an_unclear_table_names_the_cause(content, message, read):
    with pytest.raises(dfl.InputError, match=rf"levels\.csv.*{message}"):
        read(content)


@given(
    st.lists(st.tuples(*2 * [st.floats(-900, 1e6) | st.just(np.nan)]), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("|", ".")]),
    st.booleans(),
)
def test_what_pandas_writes_comes_back(read, rows, marks, index):
    rows = [*rows, (1.5, np.nan)]
    table = pd.DataFrame(rows, columns=["101", "b c"])
    table.insert(0, "time", 60 * np.arange(len(rows)))
    gauges = read(table.to_csv(sep=marks[0], decimal=marks[1], index=index))
    assert gauges.names == ("101", "b c")
    assert_array_equal(np.column_stack([gauges.times, gauges.values]), table)


@given(st.text('0123456789,;.\t\n -:/"#aTe()', max_size=40))
@pytest.mark.filterwarnings("ignore::difflow.InputWarning")
def test_any_text_is_read_or_refused_with_an_input_error(read, text):
    try:
        gauges = read(text)
    except dfl.InputError:
        return
    assert gauges.values.shape == (len(gauges.times), len(gauges.names))
