import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import difflow as dfl
from difflow import datasets, observe
from difflow import shallow_water as sw


def test_the_reservoir_holds_its_published_volume(real_data):
    case = datasets.malpasset()
    depth = np.maximum(case.initial["stage"] - case.mesh.bed, 0) * (case.initial["stage"] > 0)
    assert len(case.mesh.areas) == 26_000
    assert_allclose(depth @ case.mesh.areas, 48.9e6, rtol=0.005)


def test_the_levels_are_the_published_ones(real_data):
    if not (real_data / "tables").is_dir():
        pytest.skip("the mirror has no tables")
    table = pd.concat([pd.read_csv(real_data / f"tables/malpasset_{name}.csv") for name in ("police", "gauges")])
    case = datasets.malpasset()
    assert case.names == tuple(table["id"])
    assert_array_equal(np.column_stack([case.points, case.levels]), table[["x_m", "y_m", "max_water_level_m"]])
    assert_array_equal(case.arrivals, table["arrival_time_s"])


@pytest.mark.slow
def test_the_police_marks_are_within_four_metres(real_data):
    case = datasets.malpasset()
    marks = {"marks": observe.Peak("stage", case.points[:17])}
    run = dfl.simulate(sw.ShallowWater(case.mesh, manning=0.033), initial=case.initial, until=2400, record=marks)
    assert np.sqrt(np.mean((run.records["marks"] - case.levels[:17]) ** 2)) < 4.0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No edge is left")
def test_a_second_order_floods_derivative_stays_as_tame_as_the_first_orders(real_data):
    """On triangles of 100 m, whose bed is rough."""
    case = datasets.malpasset()
    mesh = dfl.Mesh.rectangle(
        size=(12e3, 7e3), cells=(120, 70), origin=case.mesh.nodes.min(axis=0) + np.array([0, 2e3]), shape="triangle"
    )
    tree = KDTree(case.mesh.centroids)
    mesh = mesh.without(tree.query(mesh.centroids)[0] > 60)
    nearest = tree.query(mesh.centroids)[1]
    initial = {name: values[nearest] for name, values in case.initial.items()}

    def depths(manning, order):
        model = sw.ShallowWater(mesh, bed=case.mesh.bed[nearest], manning=manning, order=order)
        return dfl.simulate(model, initial=initial, until=1200, derivative="forward").fields["depth"]

    first, second = (np.abs(jax.jacfwd(depths)(0.033, order)).max() for order in (1, 2))
    assert 0 < second < 10 * first
