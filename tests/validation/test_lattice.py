"""The cases of experiments/lattice_validation.py: coarse here, and at full size behind `slow`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import difflow as dfl
from difflow import datasets, inverse, lbm, observe
from experiments import fda_nozzle
from experiments import lattice_validation as cases

pytestmark = pytest.mark.many_steps


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(("reynolds", "cells", "limit"), [(100, 48, 0.015), slow(1000, 256, 0.025)])
def test_the_cavity_is_ghias(reynolds, cells, limit):
    assert cases.ghia_error(reynolds, cells) < limit


@pytest.mark.slow
def test_the_lid_speed_comes_back_from_ghias_table():
    fit = cases.fit_lid(32)
    assert fit.converged
    assert_allclose(fit.values["lid"], (1, 0), atol=0.01)


def test_the_quoted_figures_are_the_published_ones(real_data):
    if not (real_data / "tables").is_dir():
        pytest.skip("the mirror has no tables")
    ghia = np.loadtxt(real_data / "tables/ghia_cavity.dat")[1:-1].T
    quoted = [cases.GHIA_Y, *cases.GHIA_U.values(), cases.GHIA_X, *cases.GHIA_V.values()]
    assert_allclose(quoted, ghia[[0, 1, 2, 6, 7, 8]], atol=6e-5)
    rock = np.loadtxt(real_data / "tables/berea_permeability.csv", delimiter=",", skiprows=1)[::13]
    assert_allclose(
        [corner + values for corner, values in cases.BEREA.items()], rock[:, [1, 2, 3, 9, 10, 11]], atol=5e-5
    )
    spheres = np.loadtxt(real_data / "tables/zick_homsy_spheres.csv", delimiter=",", skiprows=1)
    assert_allclose(list(cases.ZICK_HOMSY.items()), spheres)


@pytest.mark.parametrize("cells_across", [10, slow(40)])
def test_the_cylinder_has_schaefer_and_tureks_drag(cells_across):
    drag, lift, difference = cases.steady_cylinder(cells_across)
    assert_allclose(drag, 5.5795352, rtol=0.01)
    assert_allclose([lift, difference], [0.0106189, 0.1175202], rtol=0.05)


@pytest.mark.slow
def test_the_cylinder_sheds_at_their_strouhal_number():
    assert 0.295 < cases.shedding_cylinder(60, 5)[0] < 0.305


@pytest.mark.parametrize(("fraction", "cells"), [slow(0.45, 20), *(slow(share, 48) for share in cases.ZICK_HOMSY)])
def test_a_sphere_array_has_zick_and_homsys_drag(fraction, cells):
    assert_allclose(cases.sphere_drag(fraction, cells), cases.ZICK_HOMSY[fraction], rtol=0.02)


@pytest.mark.slow
def test_the_taylor_green_vortex_dissipates_as_the_spectral_run_does():
    assert_allclose(cases.taylor_green(256, collision="bgk"), (0.0128575, 8.97), rtol=0.05)


@pytest.mark.slow
def test_the_nozzles_inflow_is_the_pumped_flow(real_data):
    case = datasets.fda_nozzle()
    fit = fda_nozzle.calibrate(case, fda_nozzle.build(case, 0.5 * case.flow_rate, 18), slice(None))
    assert_allclose(fit.values["mean speed"] * np.pi * fda_nozzle.RADIUS**2, case.flow_rate, rtol=0.08)


@pytest.mark.slow
def test_twin_an_inlet_profile_comes_back_from_interior_velocities(tmp_path):
    grid = dfl.Grid(size=(0.032, 0.024), cells=(32, 24))

    def channel(profile):
        sides = {"left": lbm.Velocity(0.01, profile=profile), "right": lbm.Outflow()}
        return lbm.LatticeBoltzmann(grid, viscosity=1e-5, max_speed=0.02, boundaries=sides)

    y = grid.axes[1] / 0.024
    truth = np.sin(np.pi * y) * (1 + 0.5 * np.sin(3 * np.pi * y) - 0.4 * np.cos(4 * np.pi * y) + 0.5 * y)
    points = np.stack(np.meshgrid([0.002, 0.004, 0.008], np.linspace(0.001, 0.023, 23)), axis=-1).reshape(-1, 2)
    problem = {
        "until": None,
        "tolerance": 1e-4,
        "unknowns": {"inlet": inverse.Unknown(lambda m: m.boundaries["left"].profile)},
    }
    measured = dfl.steady_state(channel(truth), record={"u": observe.Gauges("velocity", points)}).records["u"]
    np.savetxt(
        tmp_path / "piv.csv",
        1e3 * np.hstack([points, measured]),
        delimiter=",",
        header="x [mm],y [mm],u [mm/s],v [mm/s]",
        comments="",
    )

    piv = dfl.read_velocities(tmp_path / "piv.csv")
    data = [inverse.Observed(observe.Gauges("velocity", piv.points), piv.values, sigma=1e-5)]
    fit = inverse.fit(inverse.Problem(channel(np.ones(24)), data=data, **problem), steps=40)
    assert_allclose(fit.values["inlet"], truth, atol=0.02 * truth.max())
