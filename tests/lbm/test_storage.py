"""Populations in 16 bits."""

import jax
import numpy as np
import pytest
import seams
from meshes import lowered_for_cuda
from numpy.testing import assert_allclose, assert_array_equal

import difflow as dfl
from difflow import lbm, observe

CELLS, VISCOSITY = 32, 0.002


def vortices(x, y):
    return np.sin(2 * np.pi * x) * np.cos(2 * np.pi * y), -np.cos(2 * np.pi * x) * np.sin(2 * np.pi * y)


def box(viscosity=VISCOSITY, storage="float16"):
    grid = dfl.Grid(size=(1, 1), cells=(CELLS, CELLS), periodic="xy")
    return lbm.LatticeBoltzmann(grid, viscosity=viscosity, density=1.0, max_speed=1.0, storage=storage)


START = {"velocity": vortices, "pressure": lambda x, y: (np.cos(4 * np.pi * x) + np.cos(4 * np.pi * y)) / 4}


def test_taylor_green_vortices_decay_as_they_should(kernel_backend):
    run = dfl.simulate(box(), initial=START, until=1.0, backend=kernel_backend)
    exact = np.stack(vortices(*run.geometry.coordinates), axis=-1) * np.exp(-8 * np.pi**2 * VISCOSITY * run.time)
    assert_allclose(run.fields["velocity"], exact, atol=0.02)
    full = dfl.simulate(box(storage="full"), initial=START, until=1.0)
    assert_allclose(run.fields["velocity"], full.fields["velocity"], atol=0.002)
    assert run.state._fields.fluid.populations.dtype == np.float16
    assert abs(run.balance["mass"].error) < 1e-4


def test_a_force_too_small_for_the_last_digit_still_drives_poiseuilles_flow():
    grid = dfl.Grid(size=(0.25, 1), cells=(8, 32), periodic="x")
    model = lbm.LatticeBoltzmann(grid, viscosity=0.1, max_speed=1.0, acceleration=(0.8, 0), storage="float16")
    y = grid.coordinates[1]
    assert_allclose(dfl.steady_state(model).fields["velocity"][..., 0], 4 * y * (1 - y), atol=0.01)


@pytest.mark.parametrize("storage", ["full", "float16"])
def test_the_pressure_of_the_air_changes_no_closed_flow(storage):
    gentle = 0.3 * np.stack(vortices(*box().grid.coordinates), axis=-1)
    gauge, absolute = (
        dfl.simulate(box(storage=storage), initial={"velocity": gentle, "pressure": pressure}, until=0.5)
        for pressure in (0.0, 101_325.0)
    )
    assert_allclose(absolute.fields["velocity"], gauge.fields["velocity"], atol=0.003)
    later = dfl.simulate(box(storage=storage), initial=absolute.state, until=0.6)
    assert_allclose(later.fields["pressure"], 101_325, atol=1)


def test_the_kernels_lower_for_cuda(launcher):
    text = lowered_for_cuda(lambda: dfl.simulate(duct("float16"), until=1.0, backend=launcher).fields)
    assert "Stencil_forward" in text


def duct(storage):
    return lbm.LatticeBoltzmann(
        dfl.Grid(size=(1.3, 0.9), cells=(13, 9)),
        viscosity=0.05,
        max_speed=1.0,
        solid=dfl.shapes.Sphere((0.52, 0.43), 0.17),
        boundaries={"left": lbm.Velocity(0.15), "right": lbm.Pressure(0.0)},
        storage=storage,
    )


def test_boundaries_observers_restarts_and_slabs(tmp_path):
    record = {"drag": observe.Force("solid"), "gauge": observe.Gauges("pressure", [(0.2, 0.4)])}
    full, half = (dfl.simulate(duct(storage), until=1.0, record=record) for storage in ("full", "float16"))
    seams.assert_same(half.fields | half.records, full.fields | full.records, 0.01)
    options = {"until": 1.0, "record": record, "restart": tmp_path / "run.restart"}
    with pytest.raises(dfl.SimulationError, match="max_steps"):
        dfl.simulate(duct("float16"), max_steps=20, **options)
    assert_array_equal(dfl.simulate(duct("float16"), **options).fields["velocity"], half.fields["velocity"])
    split = dfl.simulate(duct("float16"), until=1.0, record=record, devices=jax.devices("cpu")[:2])
    seams.assert_same(split.fields, half.fields, 0.005)
    for model in (duct("full"), duct("float16")):
        assert_allclose(model.read(half.state, "velocity"), half.fields["velocity"], atol=1e-6)
        assert_allclose(
            model.read(model.set(half.state, "pressure", 500.0, (9, 2)), "pressure", (9, 2)), 500, rtol=0.01
        )


def test_a_gradient_is_refused():
    with pytest.raises(dfl.InputError, match="has no gradient"):
        jax.grad(lambda nu: dfl.simulate(box(nu), initial=START, until=0.1).fields["speed"].sum())(VISCOSITY)


def test_an_unknown_storage_is_named():
    with pytest.raises(dfl.InputError, match='Did you mean "float16"'):
        box(storage="float_16")
