import numpy as np
import pytest
from numpy.testing import assert_allclose

import difflow as dfl
from difflow import datasets
from difflow.datasets import building_flume, merewether_flood, monai_valley


def test_merewether_has_its_houses_raised_and_its_marks_just_above_the_ground(real_data):
    pytest.importorskip("rasterio")
    case = datasets.merewether()
    assert len(case.mesh.areas) == 321 * 416 - 73 and case.mesh.crs == "EPSG:32756"
    raised = case.mesh.bed - case.terrain(*case.mesh.centroids.T)
    assert set(raised.round(5)) == {0, 3}
    assert np.all(np.abs(case.levels - case.terrain(*case.points.T) - 0.5) < 0.75)
    assert np.abs(case.tuflow_levels - case.levels).max() < 0.25
    assert set(dfl.Zoned(case.mesh.regions, case.manning).values) == {"road", "ground"}
    assert len(dfl.read_polygons(case.files["houses"])) == len(case.houses) == 60


def test_monai_lies_on_its_surveyed_points_in_metres(real_data):
    case = datasets.monai()
    assert_allclose([case.mesh.nodes.min(axis=0), case.mesh.nodes.max(axis=0)], [(0, 0), (5.488, 3.402)])
    assert_allclose(case.mesh.bed, case.terrain(*case.mesh.centroids.T), atol=1e-12)
    assert case.terrain(0, 1) == pytest.approx(-0.135, abs=1e-3)
    assert case.runup[0] - 0.01 < case.terrain(*case.runup_point) < case.runup[1]
    assert np.all(case.terrain(*case.points.T) < 0)
    assert case.wave.times[-1] == 22.5 and 0.03 < case.levels.max() < 0.05
    assert len(datasets.monai(cell_size=0.056).mesh.areas) == 98 * 61


def test_the_flume_holds_the_water_and_the_blocks_of_the_experiment(real_data):
    case = datasets.isolated_building()
    mesh = case.mesh
    assert mesh.areas.sum() == pytest.approx(35.8 * 3.6 - 2 * 0.8 * 1.3 - 0.8 * 0.4, abs=0.02)
    reservoir = mesh.centroids[:, 0] < 6.75
    volume = np.sum(((case.initial["stage"] - mesh.bed) * mesh.areas)[reservoir])
    assert volume == pytest.approx(6.75 * (3.6 * 0.4 - 0.34 * 0.155), rel=1e-3)
    assert list(reservoir[mesh.locate(case.points)]) == [False] * 5 + [True]
    assert case.times[-1] == 30 and list(case.depths[0]) == [0] * 5 + [0.4]
    assert list(np.isfinite(case.velocities[0, :, 0])) == [False, True, False, False, False]
    points, velocities = case.surface_velocities[5]
    jet = np.hypot(*(points - (8.5, 1.8)).T) < 0.3
    assert 1.5 < np.median(velocities[jet, 0]) < 2 * (9.81 * 0.4) ** 0.5


def test_addresses_and_checksums_are_those_of_the_mirrors_manifest(real_data):
    if not (real_data / "manifest.tsv").exists():
        pytest.skip("the mirror has no manifest")
    rows = {tuple(line.split("\t")) for line in (real_data / "manifest.tsv").read_text().splitlines()}
    town, tank, flume = merewether_flood, monai_valley, building_flume
    ours = {town.TERRAIN, town.ROAD, town.MARKS, *town.HOUSES, tank.TERRAIN, tank.WAVE, tank.GAUGES, flume.POINTS}
    ours |= {flume.DEPTHS, flume.VELOCITIES, *flume.BLOCKS.values(), *flume.SURFACES.values()}
    assert ours == {row for row in rows if row[0].startswith(("merewether/", "monai/", "isolated_building/"))}
