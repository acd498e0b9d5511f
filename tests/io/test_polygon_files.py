import gzip
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import difflow as dfl

shapely, pyogrio, pyproj = map(pytest.importorskip, ("shapely", "pyogrio", "pyproj"))

X, Y = 382000, 6354000
PARK = shapely.box(X, Y, X + 30, Y + 30).difference(shapely.box(X + 10, Y + 10, X + 20, Y + 20))
ROADS = shapely.MultiPolygon([shapely.box(X + 30, Y, X + 40, Y + 30), shapely.box(X + 50, Y, X + 60, Y + 30)])
# In the park, in its hole, on the first road, between the roads, on the second.
PROBES = X + np.array([5, 15, 35, 45, 55]), Y + 15
SQUARE = "x,y\n0.5,0.5\n4.5,0.5\n4.5,2.5\n0.5,2.5\n"


def written(path, shapes=(PARK, ROADS), crs="EPSG:32756", names=("park", "road"), **options):
    columns = [np.array(names, object), np.arange(len(names)) + 1.0]
    kind = shapes[-1].geom_type + " Z" * shapes[-1].has_z
    pyogrio.raw.write(path, shapely.to_wkb(shapes), columns, ["name", "code"], geometry_type=kind, crs=crs, **options)
    return path


def saved(folder, content, name="shape.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("ending", ["geojson", "gpkg", "shp", "zip", "folder"])
def test_holes_parts_attributes_and_crs_survive_in_every_format(tmp_path, ending):
    path = written(tmp_path / f"use.{'shp' if ending in ('zip', 'folder') else ending}")
    if ending == "zip":
        with zipfile.ZipFile(path := tmp_path / "all.zip", "w") as archive:
            for file in tmp_path.glob("use.*"):
                archive.write(file, f"maps/{file.name}")
            archive.writestr("__MACOSX/maps/._use.shp", "resource fork")
    use = dfl.read_polygons(tmp_path if ending == "folder" else path)
    assert use.crs == "EPSG:32756" and list(use.attributes["name"]) == ["park", "road"]
    assert_array_equal(use(*PROBES), [1, 0, 1, 0, 1])
    assert_array_equal(use.where("code", 2)(*PROBES), [0, 0, 1, 0, 1])


def test_groups_cover_each_cell_once_even_where_centroids_lie_on_their_common_edge(tmp_path):
    use = dfl.read_polygons(written(tmp_path / "use.gpkg"))
    mesh = dfl.Mesh.rectangle(size=(70, 20), cells=(7, 2), origin=(X - 5, Y + 5))
    mesh = mesh.replace(regions=use.by("name", rest="other"))
    assert_array_equal(sum(mesh.regions.values()), 1)
    assert set(dfl.Zoned(mesh.regions, {"park": 0.05, "road": 0.02, "other": 0.04}).values) == set(mesh.regions)
    with pytest.raises(dfl.InputError, match='Did you mean "road"'):
        use.where("name", "raod")
    with pytest.raises(dfl.InputError, match='Did you mean "name"'):
        use.by("names")


def test_degrees_are_refused_with_the_cure_and_a_list_follows_its_first_file(tmp_path):
    to_degrees = pyproj.Transformer.from_crs(32756, 4326, always_xy=True).transform
    degrees = shapely.transform(ROADS, lambda points: np.column_stack(to_degrees(*points.T)))
    path = saved(tmp_path, shapely.to_geojson(degrees), "roads.json")
    with pytest.raises(dfl.InputError, match=r'roads\.json.*degrees.*to_crs="EPSG:32756"'):
        dfl.read_polygons(path)
    assert_array_equal(dfl.read_polygons(path, to_crs="EPSG:32756")(*PROBES), [0, 0, 1, 0, 1])
    both = dfl.read_polygons([written(tmp_path / "park.shp", [PARK], names=["park"]), path])
    assert_array_equal(both(*PROBES), [1, 0, 1, 0, 1])
    assert list(both.attributes["file"]) == ["park", "roads"]


def test_a_mesh_reprojects_polygons_and_lines_that_lie_in_another_system(tmp_path):
    mesh = dfl.Mesh.rectangle(size=(60, 30), cells=(6, 3), origin=(X, Y)).replace(crs="EPSG:32756")
    use = dfl.read_polygons(written(tmp_path / "use.gpkg"), to_crs="EPSG:32755")
    ends = [(X, Y), (X + 60, Y + 30)]
    lines = dfl.read_lines(written(tmp_path / "a.shp", [shapely.LineString(ends)], names=["a"]), to_crs="EPSG:32755")
    mesh = mesh.replace(regions={"used": use}, lines=lines)
    assert mesh.regions["used"].sum() == 8 + 3 + 3
    assert_allclose(mesh.lines["a"], ends, rtol=0, atol=1e-5)
    with pytest.warns(dfl.InputWarning, match="coordinate systems"):
        assert not use(*PROBES).any()


def test_geojson_with_no_crs_may_hold_map_or_flume_coordinates(tmp_path):
    assert dfl.read_polygons(saved(tmp_path, shapely.to_geojson(PARK).encode("utf-16"))).bounds[0] == X
    flume = saved(tmp_path, shapely.to_geojson(shapely.box(1, 1, 2, 3)))
    with pytest.raises(dfl.InputError, match='crs="local"'):
        dfl.read_polygons(flume)
    assert dfl.read_polygons(flume, crs="local").bounds == (1, 1, 2, 3)


def test_lines_keep_names_and_heights_in_metres(tmp_path):
    crest = np.array([(1e6, 2e5, 10), (1e6 + 100, 2e5, 20)])
    shapes = [shapely.MultiLineString([crest]), shapely.MultiLineString([crest + 50, crest + 90])]
    lines = dfl.read_lines(written(tmp_path / "a.gpkg", shapes, "EPSG:2263+6360", ["weir", "levee"]))
    assert sorted(lines) == ["levee 1", "levee 2", "weir"]
    assert_allclose(lines["weir"], crest * 1200 / 3937)
    assert sorted(dfl.read_lines(tmp_path / "a.gpkg", names="code")) == ["1", "2 1", "2 2"]
    table = dfl.read_lines(saved(tmp_path, "name,x,y,z (cm)\na,0,0,150\na,5,0,250\nb,1,1,50\nb,1,4,50\n"))
    assert_allclose([table["a"], table["b"]], [[(0, 0, 1.5), (5, 0, 2.5)], [(1, 1, 0.5), (1, 4, 0.5)]])


def test_a_geopackage_with_several_layers_gives_the_one_that_fits_or_asks(tmp_path):
    path = written(tmp_path / "a.gpkg", layer="use")
    written(path, [shapely.LineString([(X, Y), (X + 5, Y)])], names=["weir"], layer="weirs")
    assert len(dfl.read_polygons(path)) == 2 and list(dfl.read_lines(path)) == ["weir"]
    written(path, [PARK], names=["park"], layer="parks")
    with pytest.raises(dfl.InputError, match=r'"parks".*layer='):
        dfl.read_polygons(path)
    assert len(dfl.read_polygons(path, layer="parks")) == 1


@pytest.mark.parametrize(
    "content",
    [
        SQUARE,
        SQUARE[4:] + "0.5,0.5\n",
        SQUARE.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        SQUARE.replace(",", "\t").replace("4.5", "0.45D+01").encode("utf-16"),
        gzip.compress(SQUARE.encode(), mtime=0),
        "The yard\n\n# surveyed\n" + SQUARE.replace(",", "  "),
        "id,Northing (cm),Easting (cm)\n1,50,50\n2,50,450\n3,250,450\n4,250,50\n",
    ],
)
def test_a_table_of_corners_reads_alike_however_it_was_saved(tmp_path, content):
    (shape,) = dfl.read_polygons(saved(tmp_path, content)).geometries
    assert shape.equals(shapely.box(0.5, 0.5, 4.5, 2.5))


def test_a_table_holds_several_polygons_by_name_or_by_closing_each(tmp_path):
    closed = dfl.read_polygons(saved(tmp_path, "0,0\n2,0\n0,2\n0,0\n5,5\n9,5\n5,9\n5,5\n"))
    named = dfl.read_polygons(saved(tmp_path, "id,x,y\n7,0,0\n7,2,0\n7,0,2\n8,5,5\n8,9,5\n8,5,9\n"))
    assert list(shapely.area(closed.geometries)) == list(shapely.area(named.geometries)) == [2, 8]
    assert list(named.by("id")) == ["7", "8"]


def test_an_outline_that_crosses_itself_keeps_both_halves(tmp_path):
    bow = dfl.read_polygons(saved(tmp_path, "0,0\n2,2\n2,0\n0,2\n"))
    assert_array_equal(bow([0.2, 1, 1.8], [1, 1.8, 1]), [1, 0, 1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SQUARE.replace("4.5,2.5", "4.5,2.S"), 'line 4 has "2.S"'),
        (SQUARE.replace("x,y\n0.5,0.5", "x,y\nO.5,0.5"), 'line 2 has "O.5"'),
        (SQUARE[4:].replace("0.5,0.5", "O.5,0.5", 1), 'line 1 has "O.5"'),
        (SQUARE[:20], "2 points, but needs 3"),
        ("0,0\n1,1\n2,2\n", "no area"),
        ("1,0,0,5\n2,1,0,5\n3,1,1,5\n", "names x and y"),
        ("lon,lat\n151,-33\n151.1,-33\n151,-33.1\n", "degrees"),
        (shapely.to_geojson(PARK)[:-9], "cut short"),
        ('{"type": "Topology"}', "not GeoJSON"),
        (shapely.to_geojson(shapely.Point(X, Y)), 'no polygons.*"Point"'),
        ("<OGRVRTDataSource/>", "Export it as"),
        (b"PK\x03\x04 and no more", "cannot be unpacked"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, content, cause):
    with pytest.raises(dfl.InputError, match=rf"shape\.csv.*{cause}"):
        dfl.read_polygons(saved(tmp_path, content))


@pytest.mark.parametrize(("name", "cut"), [("a.shp", "a.shp"), ("a.shp", "a.dbf"), ("a.shp", "a.shx"), ("a.gpkg",) * 2])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, cut):
    path = written(tmp_path / name)
    content = (tmp_path / cut).read_bytes()
    (tmp_path / cut).write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(dfl.InputError, match="again"):
        dfl.read_polygons(path)


def test_features_of_another_kind_are_counted(tmp_path):
    shapes = [json.loads(shapely.to_geojson(shape)) for shape in (PARK, shapely.Point(X, Y))]
    features = [{"type": "Feature", "geometry": shape, "properties": None} for shape in [*shapes, None]]
    with pytest.warns(dfl.InputWarning, match="2 of its 3 features"):
        assert len(dfl.read_polygons(saved(tmp_path, json.dumps({"features": features})))) == 1


@given(st.lists(st.floats(1, 100), min_size=3, max_size=12), st.sampled_from([",", ";", "\t", " "]), st.booleans())
def test_any_star_keeps_its_area(tmp_path_factory, radii, separator, is_clockwise):
    step = 2 * np.pi / len(radii)
    corners = np.array(radii) * np.exp((-1j if is_clockwise else 1j) * step * np.arange(len(radii))) + (X + Y * 1j)
    text = "\n".join(f"{corner.real!r}{separator}{corner.imag!r}" for corner in corners.tolist())
    star = dfl.read_polygons(saved(tmp_path_factory.getbasetemp(), text))
    assert star.geometries[0].area == pytest.approx(np.sin(step) / 2 * np.dot(radii, np.roll(radii, 1)))
    assert star(X, Y) and not star(X + 101, Y)
