"""Terrain inside the cells: what is stored, what holds, and what gauges and maps read."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from meshes import central_differences, jittered, lowered_for_cuda
from numpy.testing import assert_allclose

import difflow as dfl
from difflow import observe, plot
from difflow import shallow_water as sw
from difflow.shallow_water.terrain.resolution import unresolved
from experiments.terrain_validation import breaches, overflow, sampled, turned, without_survey

slow = pytest.mark.slow
BASIN = jittered((60, 40), (6, 4), "mixed")


def rough(seed, relief=1.0):
    """Hills, noise and cliffs on pixels of 1 m."""
    random = np.random.default_rng(seed)
    blocks = np.kron(random.random((8, 12)) < 0.2, np.ones((5, 5)))
    hills = sampled(lambda x, y: np.sin(x / 7 + seed) * np.cos(y / 5), (60, 40), 1).values
    return dfl.Raster(relief * (hills + 0.2 * random.random((40, 60)) + 2 * blocks), pixel_size=1)


def test_cells_hold_what_their_pixels_do():
    terrain = sampled(lambda x, y: np.sin(x / 17) * np.cos(y / 13) + 0.003 * x, (200, 120), 1)
    mesh = dfl.Mesh.from_raster(terrain, cell_size=20)
    model = sw.ShallowWater(mesh)
    for level, tolerance in ((0.0, 0.05), (0.7, 0.01), (3.0, 1e-6)):
        fields = dfl.simulate(model, initial={"stage": level}, until=0).fields
        assert_allclose(fields["depth"] @ mesh.areas, np.maximum(level - terrain.values, 0).sum(), rtol=tolerance)
        assert_allclose(fields["stage"][fields["depth"] > 0], level, atol=1e-5)
    assert_allclose(fields["bed"], mesh.bed, atol=1e-5)


def test_a_raster_a_function_and_node_heights_give_one_plane_the_same_water():
    def plane(x, y):
        return 0.05 * x - 0.02 * y

    on_nodes = dfl.Mesh(np.column_stack([BASIN.nodes, plane(*BASIN.nodes.T)]), BASIN.cells)
    models = [sw.ShallowWater(BASIN, bed=bed) for bed in (plane, sampled(plane, (60, 40), 1))] + [
        sw.ShallowWater(on_nodes)
    ]
    for model in models:
        # The wedge under 1 m, by integration.
        assert_allclose(
            dfl.simulate(model, initial={"stage": 1.0}, until=0).fields["depth"] @ BASIN.areas, 805.33, rtol=0.01
        )
        fields = dfl.simulate(model, initial={"stage": 4.0}, until=0).fields
        assert_allclose(fields["depth"], 4 - plane(*BASIN.centroids.T), atol=1e-5)


def test_a_function_of_the_centroids_alone_is_one_value_a_cell():
    lifts = np.arange(len(BASIN.areas)) / 100
    with pytest.warns(dfl.InputWarning, match="bed counts as one value a cell"):
        assert_allclose(sw.ShallowWater(BASIN, bed=lambda x, y: 0 * x + lifts).bed, lifts)


def test_a_function_may_read_a_raster_whose_gaps_the_cells_reach_over():
    values = np.ones((40, 60))
    values[:2, :2] = np.nan
    terrain = dfl.Raster(values, pixel_size=1)
    model = sw.ShallowWater(BASIN, bed=lambda x, y: terrain(x, y) + 1)
    assert_allclose(dfl.simulate(model, initial={"stage": 3.0}, until=0).fields["depth"], 1, rtol=1e-6)


def settled(terrain, order=1, **initial):
    with jax.enable_x64():
        # The tables count from the bed's values, so one compiled run serves every terrain that is a function.
        model = sw.ShallowWater(BASIN, bed=terrain, manning=0.02, order=order, solutes={"salt": sw.Solute()})
        model = eqx.tree_at(lambda m: m._ground, model, type(model._ground)(model._ground.tables, None, None, None))
        whole = {"velocity": np.zeros((len(BASIN.areas), 2)), "salt": 3.0} | initial
        return jax.tree.map(np.asarray, dfl.simulate(model, initial=whole, until=30))


@pytest.mark.xdist_group("rough basin")
@pytest.mark.parametrize("order", [1, pytest.param(2, marks=slow)])
@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([0.01, 1.0, 10.0]), st.floats(-0.5, 3))
def test_still_water_stays_still_over_any_terrain(order, seed, relief, level):
    run = settled(rough(seed, relief), order, stage=np.full(len(BASIN.areas), level * relief))
    assert run.fields["speed"].max() < 1e-9
    assert_allclose(run.fields["stage"][run.fields["depth"] > 0], level * relief, atol=1e-10)


@pytest.mark.xdist_group("rough basin")
@pytest.mark.parametrize("order", [1, pytest.param(2, marks=slow)])
@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([0.01, 1.0, 10.0]))
def test_any_flood_on_any_terrain_keeps_its_volume_and_its_salinity(order, seed, relief):
    random = np.random.default_rng(seed)
    stage, velocity = relief * random.uniform(-1, 2, len(BASIN.areas)), random.normal(0, 1, (len(BASIN.areas), 2))
    run = settled(rough(seed, relief), order, stage=stage, velocity=velocity)
    assert abs(run.balance["volume"].error) < 1e-12 * run.balance["volume"].initial
    assert run.fields["depth"].min() >= 0 and run.fields["speed"].max() < 4 + np.sqrt(2 * 9.81 * 4 * relief)
    assert_allclose(run.fields["salt"][run.wet], 3, rtol=1e-9)


def off_crest(x, y):
    return turned(23)[0](x - 207, y - 100)


def embankment(x, y):
    """2 m high, with a crest 4 m wide."""
    return np.clip(3 - np.abs(off_crest(x, y)) / 2, 0, 2)


def flooded(model):
    """With 1.5 m of water let in on one side. The gauges stand at the two feet of the embankment."""
    points = [(207 + side * np.cos(0.4) + step * np.sin(0.4), 100 + side * np.sin(0.4) - step * np.cos(0.4))
        for side in (-7, 7) for step in range(-70, 70, 10)]  # fmt: skip
    record = {"deepest": observe.Peak("depth"), "feet": observe.Gauges("depth", points)}
    return dfl.simulate(model, until=3600, record=record)


TIDE = {"left": sw.Stage(dfl.TimeSeries([0, 1800, 3600], [0, 1.5, 1.5]))}


@pytest.fixture(scope="module")
def polder():
    terrain = sampled(embankment, (400, 200), 1)
    model = sw.ShallowWater(dfl.Mesh.from_raster(terrain, cell_size=20), manning=0.03, boundaries=TIDE)
    return terrain, model, flooded(model)


@pytest.mark.xdist_group("polder")
@pytest.mark.many_steps
def test_an_embankment_narrower_than_the_cells_holds_and_gauges_know_their_side(polder):
    _, model, run = polder
    assert not run.records["deepest"][off_crest(*model.mesh.centroids.T) > 15].any()
    assert_allclose(run.records["feet"], np.repeat([1.5, 0], 14), atol=0.04)
    assert "parted by a crest" in " ".join(unresolved(model))


@pytest.mark.xdist_group("polder")
@pytest.mark.many_steps
def test_its_maps_lie_on_the_terrains_pixels_and_stop_at_the_crest(polder, tmp_path):
    pytest.importorskip("rasterio")
    terrain, _, run = polder
    depth, bed = (dfl.read_raster(dfl.write_geotiff(tmp_path / f"{name}.tif", run, name)) for name in ("depth", "bed"))
    assert (depth.bounds, depth.pixel_size) == (terrain.bounds, terrain.pixel_size)
    assert_allclose(bed.values, terrain.values, atol=1e-5)
    exact = np.where(sampled(off_crest, (400, 200), 1).values < 0, np.maximum(1.5 - terrain.values, 0), 0)
    assert_allclose(np.nan_to_num(depth.values), exact, atol=0.04)
    drawn = plot.flood(run, "depth").images[-1].get_array()
    assert_allclose(np.ma.filled(drawn, 0).mean(), np.nan_to_num(depth.values).mean(), rtol=0.002)


@slow
@pytest.mark.parametrize("shape", ["quad", "triangle"])
@pytest.mark.parametrize("cell, order", [(7, 2), (50, 1)])
def test_it_holds_on_other_cells_as_a_function_too(shape, cell, order):
    mesh = jittered((400, 200), (400 // cell, 200 // cell), shape)
    run = flooded(sw.ShallowWater(mesh, bed=embankment, manning=0.03, boundaries=TIDE, order=order))
    assert not run.records["deepest"][off_crest(*mesh.centroids.T) > cell].any()


@pytest.mark.many_steps
def test_an_overtopped_embankment_is_a_broad_crested_weir_at_any_angle():
    assert_allclose([overflow(angle, level=level) for angle in (0, 20, 45) for level in (2.1, 3)], 1, atol=0.1)
    # The FHWA's curve for roads leaves the flow whole up to this tailwater.
    assert overflow(0, level=3, tail=2.75) == pytest.approx(1, abs=0.05)
    assert overflow(20, level=3, tail=2.75) == pytest.approx(1, abs=0.2)
    assert_allclose([overflow(angle, level=1.8, breach=1.0) for angle in (0, 20, 45)], 1, atol=0.25)
    # Where a breach to the ground crosses a face at a slant, that face is wider than the breach.
    assert_allclose([overflow(angle, level=1.8, breach=0.0) for angle in (0, 20, 45)], 1.35, atol=0.35)


@pytest.mark.many_steps
@pytest.mark.parametrize("shape", ["quad", "triangle"])
def test_a_narrow_breach_passes_critical_flow_wherever_it_lies_in_the_cells(shape):
    # Each leads into the corner of a cell whose water is on the other side of the crest.
    places = {0: (150.6, 55.7), 33: (159.6, 59.1), -9: (144, 41.8), -39: (156.8, 41.3), 45: (159.99, 60)}
    found = [overflow(a, place=place, level=1.8, breach=1.0, cell=20, shape=shape) for a, place in places.items()]
    assert_allclose(np.log([*found, *breaches(1.0, shape, count=12, seed=5)]), 0, atol=np.log(2))


@pytest.mark.many_steps
def test_a_gap_in_a_thin_curved_wall_on_a_noisy_survey_passes_about_critical_flow():
    (along, across), mesh, flows = turned(17), jittered((120, 120), (6, 6), "quad"), []
    ends = {"left": sw.Stage(dfl.TimeSeries([0, 1000, 2000], [0, 1.7, 1.7])), "right": sw.Stage(-2.0)}
    for seed in range(6):
        random = np.random.default_rng(seed)
        east, north = random.uniform(50, 70, 2)

        def ground(x, y, east=east, north=north, random=random):
            u, v = along(x - east, y - north), across(x - east, y - north)
            wall = np.where(np.abs(v) < 1.5, 0.7, 2) * (np.abs(u - np.minimum(v * v, 900) / 100) < 1)
            return wall + random.normal(0, 0.03, wall.shape)

        model = sw.ShallowWater(mesh, bed=sampled(ground, (120, 120), 0.5), manning=0.015, boundaries=ends)
        record = {"flow": observe.FlowRate("right", np.arange(1700, 2001, 10))}
        flows.append(-dfl.simulate(without_survey(model), until=2000, record=record).records["flow"].mean())
    assert np.median(flows) == pytest.approx(1.705 * 3, rel=0.15)
    assert_allclose(np.log(flows), np.log(1.705 * 3), atol=np.log(2.5))


@pytest.mark.many_steps
def test_a_ditch_a_tenth_of_a_cell_wide_stays_open_and_gauges_read_their_own_points():
    (along, across), slope = turned(17), 1e-3

    def ground(x, y):
        return -slope * along(x, y) + 3.0 * (np.abs(across(x, y - 33)) > 2)

    mesh = dfl.Mesh.from_raster(
        sampled(ground, (1600, 560), 0.5), cell_size=40, within=lambda x, y: np.abs(across(x, y - 33)) < 60
    )
    ends = {"left": sw.Discharge(4 * slope**0.5 / 0.03), "right": sw.NormalDepth(slope * along(1, 0))}
    x = np.array([405.0, 420.0, 435.0, 420.0])
    points = np.column_stack([x, 33 + x * np.tan(np.radians(17)) + (0, 0, 0, 6)])
    record = {name: observe.Gauges(name, points) for name in ("depth", "stage")} | {
        "mark": observe.Peak("stage", points)
    }
    initial = {"stage": 1 - slope * along(*mesh.centroids.T)}
    run = dfl.simulate(sw.ShallowWater(mesh, manning=0.03, boundaries=ends), initial=initial, until=9000, record=record)
    assert_allclose(run.records["depth"], [1, 1, 1, 0], atol=0.08)
    assert_allclose(run.records["stage"] - run.records["depth"], ground(*points.T), atol=1e-3)
    assert np.diff(run.records["stage"][:3]).sum() == pytest.approx(-slope * 30 / along(1, 0), rel=0.3)
    # The mark on the bank stays dry, and reads the water beside it.
    assert run.dry["mark"].tolist() == run.dry["stage"].tolist() == [False, False, False, True]
    assert_allclose(run.records["mark"][3], run.records["mark"][1], atol=0.01)


def test_a_road_narrower_than_a_cell_adds_its_conveyance():
    mesh = dfl.Mesh.rectangle(size=(200, 20), cells=(10, 1))
    mesh = mesh.replace(regions={"road": lambda x, y: y < 5, "park": lambda x, y: y >= 5})
    ends = {"left": sw.Discharge((5 / 0.015 + 15 / 0.06) * 1e-3**0.5), "right": sw.NormalDepth(1e-3)}
    for manning in (dfl.Zoned(mesh.regions, {"road": 0.015, "park": 0.06}), lambda x, y: np.where(y < 5, 0.015, 0.06)):
        model = sw.ShallowWater(mesh, bed=-1e-3 * mesh.centroids[:, 0], manning=manning, boundaries=ends)
        assert_allclose(dfl.simulate(model, initial={"depth": 1.1}, until=3000).fields["depth"], 1, rtol=1e-3)


def test_a_building_that_covers_part_of_a_cell_takes_that_part_at_any_height():
    mesh = dfl.Mesh.rectangle(size=(40, 40), cells=(2, 2))
    shed = {"shed": sw.Buildings(lambda x, y: (np.abs(x - 20) < 5) & (np.abs(y - 20) < 5), height=2.0)}
    model = sw.ShallowWater(mesh, bed=lambda x, y: 0 * x, structures=shed)
    for height, level in ((2.0, 1.0), (2.0, 3.0), (0.5, 3.0)):
        edited = eqx.tree_at(lambda m: m.structures["shed"].height, model, jnp.asarray(height))
        volume = dfl.simulate(edited, initial={"stage": level}, until=0).balance["volume"].initial
        assert volume == pytest.approx(1600 * level - 100 * min(height, level), rel=0.005)


def valley(values, order=1, is_whole=True, **options):
    """With a building and a road, both finer than the cells; and if whole with a weir, a culvert and a dye."""
    road, meadow, lift, roof, inflow = values
    mesh = BASIN.replace(regions={"road": lambda x, y: np.abs(y - 17) < 2, "meadow": lambda x, y: np.abs(y - 17) >= 2})
    structures = {
        "weir": sw.Weir([(41, -1), (39, 41)], 0.3),
        "pipe": sw.Culvert((25, 25), (52, 27), diameter=0.6),
        "shed": sw.Buildings(lambda x, y: np.hypot(x - 14, y - 27) < 3, 0.6),
    }
    model = sw.ShallowWater(
        mesh,
        bed=lambda x, y: 0.004 * (y - 21) ** 2 - 0.004 * x + 0.1 * np.sin(x / 4),
        manning=dfl.Zoned(mesh.regions, {"road": road, "meadow": meadow}),
        boundaries={"left": sw.Discharge(inflow, concentration={"dye": 1.0} if is_whole else None)}
        | ({"right": sw.Stage(0.45)} if is_whole else {}),
        structures=structures if is_whole else {"shed": structures["shed"]},
        solutes={"dye": sw.Solute(0.1)} if is_whole else None,
        order=order,
    )
    leaves = model.bed + lift * np.cos(BASIN.centroids[:, 0]), jnp.asarray(roof, model.bed.dtype)
    model = eqx.tree_at(lambda m: (m.bed, m.structures["shed"].height), model, leaves)
    record = {"level": observe.Gauges("stage", [(22, 19)])}
    record |= {"flow": observe.FlowRate([(21, -1), (19, 41)])} if is_whole else {}
    initial = {"stage": 0.9 - 0.008 * BASIN.centroids[:, 0], "velocity": (0.2, 0.01)}
    run = dfl.simulate(
        model, initial=options.pop("initial", initial), until=options.pop("until", 6), record=record, **options
    )
    return run, jnp.sum(run.fields["depth"] ** 2 + run.fields.get("dye", 0)) + sum(map(jnp.sum, run.records.values()))


VALUES = np.array([0.02, 0.06, 0.02, 0.6, 6.0])


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize("order", [1, 2])
def test_gradients_by_class_bed_roof_and_inflow_match_differences(order, is_whole, float64):
    function = jax.jit(jax.value_and_grad(lambda values: valley(values, order, is_whole)[1]))
    differences = central_differences(lambda values: function(values)[0], VALUES, 1e-7 * VALUES)
    assert_allclose(function(VALUES)[1], differences, rtol=1e-3)
    assert np.abs(differences).min() > 1e-3


@pytest.mark.xdist_group("whole valley")
@pytest.mark.parametrize("order", [1, pytest.param(2, marks=slow)])
def test_the_kernels_give_the_same_flow(order, float64, kernel_backend):
    assert_allclose(
        valley(VALUES, order, backend=kernel_backend)[1], valley(VALUES, order, backend="xla")[1], rtol=1e-9
    )


@slow
@pytest.mark.parametrize("order", [1, 2])
def test_and_the_same_gradient(order, float64, kernel_backend):
    own, plain = (jax.grad(lambda v, b=b: valley(v, order, backend=b)[1])(VALUES) for b in (kernel_backend, "xla"))
    assert_allclose(own, plain, rtol=1e-7)


def test_they_lower_for_cuda(launcher):
    assert "Stencil_adjoint" in lowered_for_cuda(
        jax.grad(lambda v: valley(v, is_whole=False, backend=launcher)[1]), VALUES
    )


@pytest.mark.xdist_group("whole valley")
def test_a_run_goes_on_and_splits_between_devices_unchanged(float64, tmp_path):
    whole = valley(VALUES, until=20, backend="xla")[0]
    with pytest.raises(dfl.SimulationError, match="max_steps"):
        valley(VALUES, until=20, backend="xla", restart=tmp_path / "run", max_steps=16)
    resumed = valley(VALUES, until=20, backend="xla", restart=tmp_path / "run")[0]
    split = valley(VALUES, until=20, backend="xla", devices=jax.devices("cpu")[:3])[0]
    for run in (resumed, split):
        assert_allclose(run.fields["depth"], whole.fields["depth"], atol=1e-10)
        assert_allclose(run.records["level"], whole.records["level"], atol=1e-10)


def test_a_traced_function_gives_the_gradient_of_mannings_formula():
    mesh = dfl.Mesh.rectangle(size=(100, 10), cells=(10, 1))

    def depth(slope):
        ends = {"left": sw.Discharge(10.0), "right": sw.NormalDepth(slope)}
        model = sw.ShallowWater(mesh, bed=lambda x, y: -slope * x, manning=0.03, boundaries=ends)
        return dfl.simulate(model, initial={"depth": 1.0}, until=2000, derivative="forward").fields["depth"].mean()

    assert_allclose(jax.jvp(depth, (1e-3,), (1e-3,)), (0.9689, -0.3 * 0.9689), rtol=0.005)


def test_a_weir_on_a_dry_bank_does_not_shorten_the_step():
    ground = np.where(np.abs(np.arange(80) - 59.5) < 2, 0.0, 2.0) * np.ones((40, 1))
    mesh = dfl.Mesh.from_raster(dfl.Raster(ground, pixel_size=1), cell_size=40)
    model = sw.ShallowWater(mesh, structures={"weir": sw.Weir([(40, 0), (40, 40)], crest=2.5)})
    # Waves in the ditch, 1 m deep, cross half a cell in 6.4 s.
    assert 5.5 < dfl.simulate(model, initial={"stage": 1.0}, steps=1).time < 6.4


def test_a_map_keeps_the_two_levels_either_side_of_a_weir(tmp_path):
    pytest.importorskip("rasterio")
    mesh = dfl.Mesh.from_raster(dfl.Raster(0.01 * np.random.default_rng(0).random((4, 16)), pixel_size=5), cell_size=20)
    model = sw.ShallowWater(mesh, structures={"levee": sw.Weir([(40, 0), (40, 20)], crest=3.0)})
    run = dfl.simulate(model, initial={"stage": np.array([2.0, 2.0, 1.0, 1.0])}, until=1)
    dfl.write_geotiff(tmp_path / "map.tif", run, "stage")
    assert_allclose(dfl.read_raster(tmp_path / "map.tif").values, np.tile(np.repeat([2, 1], 8), (4, 1)), atol=1e-4)
