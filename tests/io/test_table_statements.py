"""Units, clocks, zones and intervals that a table states in less usual ways."""

import datetime
import io

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose

import difflow as dfl

FOOT, CFS, NAN = 0.3048, 0.028316846592, np.nan
SIX = datetime.datetime(2024, 3, 14, 6)


@pytest.fixture
def read(save):
    def read(content, reader=dfl.read_gauges, **options):
        return reader(save(content), **options)

    return read


@pytest.mark.parametrize(
    "header, factor",
    [
        *((header, FOOT) for header in ("StageFt", "stageft", "StageFt_Avg", "WeirFt", "Stage (')", "Level (ftNGVD)")),
        *((header, 0.01) for header in ("levelCm", "Уровень, см", "水位(厘米)")),
        *((header, 1e-3) for header in ("Flow_Ls", "FlowLps", "FlowLPerS", "Расход, л/с")),
        *{'Rain (")': 0.0254, "RH (0.1 mm)": 1e-4, "Qcfs": CFS, "Q (1000 cfs)": 1000 * CFS}.items(),
        *{"Flow (cfm)": CFS / 60, "Flow (MGD)": 3785.411784 / 86400, "Flow (TCMD)": 1000 / 86400}.items(),
        *((header, 1) for header in ("Level (Rhine km 688)", "Level_LS", "Level (LS)", "Flow (USGS)", "Flowmeter")),
        *((header, 1) for header in ("FlowIn", "WeirFtWorth", "Wind (10 m)", "Rainham", "Левый берег")),
    ],
)
def test_units_in_headers(header, factor, read):
    assert_allclose(read(f"time;{header}\n0;2\n").values, 2 * factor)


@pytest.mark.parametrize(
    "text",
    [
        *(f"time,{header}\n0,2\n" for header in ("Flow (KAFD)", "Уровень (фут)", "Level_in", "Level (0.01 m)")),
        "time,Stage (1000 cfs)\n0,2\n",
        "#ts_unitsymbol;perch\ntime;Value\n0;2\n",
        "time,value,UnitCode\n0,2,perch\n",
    ],
)
def test_a_stated_unit_that_is_not_understood_is_refused(text, read):
    with pytest.raises(dfl.InputError, match=r"is not known.*Pass unit="):
        read(text)


@pytest.mark.parametrize(
    "text, values",
    [
        *((f"time,value,{name}\n0,125,cm\n", [1.25]) for name in ("unit_name", "Result/MeasureUnitCode", "jednotka")),
        *((f"#{key};cm\n#Timestamp;Value\n2024-03-14;125\n", [1.25]) for key in ("ts_unitsymbol", "jednotka")),
        ("time,EENHEID_CODE,NUMERIEKEWAARDE\n0,cm,125\n", [1.25]),
        ("time,A,B,B unit\n0,125,150,cm\n", [125, 1.5]),
        ("time,A,B\n# s,cm,mm\n0,125,1500\n", [1.25, 1.5]),
        ("time,A,B,unit\n0,125,150,cm\n", [1.25, 1.5]),
        ("time,value,unit,limit,limit unit\n0,125,cm,1,ft\n", [1.25]),
        ("# State: IN\n# Step: hour\n# Gauge zero: ft\ntime,A,by\n0,125,MM\n", [125]),
    ],
)
def test_a_column_or_a_note_of_units(text, values, read):
    assert_allclose(read(text).values, [values])


def test_a_unit_in_the_format_of_cells(read):
    def workbook(header, *forms):
        book, content = openpyxl.Workbook(), io.BytesIO()
        page = book.worksheets[0]
        page.append(["time", header])
        for place, form in enumerate(forms):
            page.append([place, 125])
            page.cell(place + 2, 2).number_format = form
        book.save(content)
        return content.getvalue()

    assert_allclose(read(workbook("Level", '0.0" cm"', r"0\ \c\m")).values, 1.25)
    assert_allclose(read(workbook("Level (cm)", '0.0" cm"', "General")).values, 1.25)
    assert_allclose(read(workbook("Level", r"#,##0.00\ ;\(#,##0.00\)", '0"*"')).values, 125)
    with pytest.raises(dfl.InputError, match=r"125 has the cell format.*perches"):
        read(workbook("Level", '0" perches"'))


@pytest.mark.parametrize(
    "text",
    [
        "time A,A,time B,B\n2024-03-14 06:00,1,2024-03-14 09:00,5\n2024-03-14 07:00,2,,\n",
        "Date,Time,A,Date,Time,B\n2024-03-14,06:00,1,2024-03-14,09:00,5\n2024-03-14,07:00,2,,,\n",
        "Date,Time A,A,Time B,B\n2024-03-14,06:00,1,09:00,5\n2024-03-14,07:00,2,,\n",
        "Time (h),A,Time (min),B\n0,1,180,5\n1,2,,\n",
        "t1 (h),A,t2 (h),B\n0,1,3,5\n1,2,,\n",
        "A time (h),A,B time (h),B\n0,1,3,5\n1,2,,\n",
        "time up (h),A,time down (h),B\n0,1,3,5\n1,2,,\n",
        "A,time up (h),B,time down (h)\n1,0,5,3\n2,1,,\n",
        "A,time (h),B,time (h)\n1,0,5,3\n2,1,,\n",
        "time A (h),time B (h),A,B\n0,3,1,5\n1,,2,\n",
    ],
)
def test_records_side_by_side_keep_their_times(text, read):
    table = read(text)
    assert (table.names, table.times.tolist()) == (("A", "B"), [0, 3600, 10800])
    assert_allclose(table.values.T, [[1, 2, NAN], [NAN, NAN, 5]])
    assert table.start in (None, SIX)


@pytest.mark.parametrize(
    "text",
    [
        "t,A,T,B\n0,1,12,5\n",
        "time (h),A,travel time (h),B\n0,1,3,5\n",
        "time,A,time of peak,B\n2024-03-14 06:00,1,2024-03-14 09:00,5\n",
        "time,A,modified,B\n2024-03-14 06:00,1,2024-03-14 09:00,5\n",
    ],
)
def test_other_times_are_no_second_clock(text, read):
    assert read(text).times.tolist() == [0]


def test_records_side_by_side_need_no_header(read):
    assert read("2024-03-14 06:00,1,2024-03-14 09:00,5\n").times.tolist() == [0, 10800]


def test_a_doubtful_second_clock_is_refused(read):
    with pytest.raises(dfl.InputError, match='"lab date" may hold the times'):
        read("field date,A,lab date,B\n2024-03-14 06:00,1,2024-03-14 09:00,5\n")


@pytest.mark.parametrize("code", [999, 999999999, -99999999, 9999.999, 2147483647])
def test_long_gap_codes(code, read):
    assert_allclose(read(f"time,A\n0,1.25\n1,{code}\n").values[:, 0], [1.25, NAN])


@pytest.mark.parametrize(
    "heading, ahead",
    [
        ("Time (Eastern Standard Time)", -5),
        ("Time (Central European Summer Time)", 2),
        ("Date (TU)", 0),
        ("# Times are in Australian Eastern Standard Time\ntime", 10),
        ("# Times are in Coordinated Universal Time\ntime", 0),
        ("# Times are local (UTC+10)\ntime", 10),
        ("# UTC Offset (hours): -5\ntime", -5),
        ("Zeitbezug;MEZ\nZeit", 1),
        *((f"# {note}\ntime", None) for note in ("Times are local, not UTC", "Times are in Local Standard Time")),
        ("# Download time: 10:00 PST\ntime", None),
    ],
)
def test_zones_in_words(heading, ahead, read):
    zone = None if ahead is None else datetime.timezone(datetime.timedelta(hours=ahead))
    assert read(f"{heading};A\n2024-03-14 06:00;1\n").start == SIX.replace(tzinfo=zone)


@pytest.mark.parametrize("zone", ["Pakistan Standard Time", "Central Standard Time", "Eastern Time"])
def test_an_unclear_zone_in_words_is_refused(zone, read):
    with pytest.raises(dfl.InputError, match="Pass time_zone"):
        read(f"Time ({zone}),A\n2024-03-14 06:00,1\n")


def test_hours_and_minutes_in_one_column(read):
    table = read("Year,DOY,HHMM,A\n2024,74,0,1\n2024,74,15,2\n")
    assert (table.names, table.start, table.times.tolist()) == (("A",), SIX.replace(hour=0), [0, 900])


def test_flags_of_one_name_are_left_out(read):
    assert read("time,A,Symbol / Symbole,X,QA/QC,B,Symbol / Symbole,X,QA/QC\n0,1,,,1,2,,,1\n").names == ("A", "B")


@pytest.mark.parametrize("note", ["Area (km²): 1234.0", "missing values are indicated by -999.000"])
def test_notes_show_the_decimal_mark(note, read):
    assert read(f"# {note}\ndate;A\n2024-03-14;12.500\n").values.tolist() == [[12.5]]
    with pytest.raises(dfl.InputError, match="reads two ways"):
        read("# Version: 2.1\ndate;A\n2024-03-14;12.500\n")


def dated(header, minutes, depths):
    rows = (f"{SIX + datetime.timedelta(minutes=m)},{depth}\n" for m, depth in zip(minutes, depths, strict=True))
    return f"{header}\n" + "".join(rows)


@pytest.mark.parametrize(
    "text, options, minutes, depths",
    [
        (dated("Interval start,Rain (mm)", [0, 15], [5, 2]), {}, [0, 15, 30], [5, 2]),
        ("Time from start (min),Rain (mm)\n10,5\n20,2\n", {}, [0, 10, 20], [5, 2]),
        (dated("time,Rain (mm)", [0, 5, 60], [3, 1, 9]), {"dry_gaps": True}, [-5, 0, 5, 55, 60], [3, 1, 0, 9]),
        (dated("from,Rain (mm)", [0, 5, 60], [3, 1, 9]), {"dry_gaps": True}, [0, 5, 10, 60, 65], [3, 1, 0, 9]),
        (dated("time,Tips (mm)", [0, 1, 2, 50], [0.2] * 4), {}, [-1, 0, 1, 2, 50], [0.2] * 4),
        ("t (min),Rain (mm)\n10,5\n20,9\n30,2\n90,4\n", {}, [0, 10, 20, 30, 90], [5, 9, 2, 4]),
        (dated("time,Cumulative rain (mm)", [0, 5, 10, 15], [1, 1.5, 1.4, 2]), {}, [0, 5, 10, 15], [0.5, 0, 0.5]),
    ],
    ids=["starts", "ends", "hole", "hole after a start", "tips", "design storm", "wavering total"],
)
def test_the_intervals_of_rain(text, options, minutes, depths, read):
    rates = read(text).rain(**options).rates
    assert_allclose(rates.times[1:-1] / 60, minutes)
    assert_allclose(1000 * np.diff(rates.times[1:-1]) * np.asarray(rates.values[1:-2], float), depths, rtol=1e-5)


def test_rows_missing_from_a_regular_record_of_rain_are_a_gap(read):
    with pytest.raises(dfl.InputError, match=r"every 900 s, but none between t = 1800 and 180000 s.*dry_gaps"):
        read(dated("time,Rain (mm)", [0, 15, 30, 3000, 3015], [0, 1, 0.5, 20, 3])).rain()


def test_zero_vectors_are_masked_only_in_the_csv_of_davis(read):
    text = "x [mm];y [mm];{0}u [m/s];{0}v [m/s]\n1.5;2.5;0.3;0.4\n3.5;2.5;0;0\n"
    assert_allclose(read(text.format("Velocity "), dfl.read_velocities).values, [[0.3, 0.4], [NAN, NAN]])
    assert_allclose(read(text.format(""), dfl.read_velocities).values, [[0.3, 0.4], [0, 0]])


def test_the_repeats_of_tecplot(read):
    text = 'VARIABLES = "x [m]", "y [m]", "u [m/s]", "v [m/s]"\nZONE I={0}, F=BLOCK\n1.5 3.5\n{0}*2.5\n3*-1 4\n'
    field = read(text.format(2), dfl.read_velocities)
    assert_allclose([field.points, field.values], [[[1.5, 2.5], [3.5, 2.5]], [[-1, -1], [-1, 4]]])
    with pytest.raises(dfl.InputError, match="its repeats"):
        read(text.format(999999999), dfl.read_velocities)


def test_a_zero_that_is_stated_for_no_data_is_a_gap_and_a_column_of_mercury_is_not_si(tmp_path):
    (path := tmp_path / "a.csv").write_text("# No data = 0\n# Gaps: 0\ntime,Level\n0,1.5\n60,0\n")
    assert_allclose(dfl.read_gauges(path).values[:, 0], [1.5, np.nan])
    path.write_text("# Gaps: 0\ntime,Level\n0,1.5\n60,0\n")
    assert_allclose(dfl.read_gauges(path).values[:, 0], [1.5, 0])
    path.write_text("time,Pressure mmHg\n0,760\n60,761\n")
    with pytest.raises(dfl.InputError, match="mmHg"):
        dfl.read_gauges(path)
