"""ESPResSo's five test cases, with its set-ups and at its tolerances, on D3Q19 in float32."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import difflow as dfl
from difflow import lbm, observe, shapes


def grid(spacing, cells, periodic):
    size = spacing * np.array(cells)
    return dfl.Grid(size=size, cells=cells, origin=-size / 2, periodic=periodic)


def test_poiseuille_flow():
    slit = grid(0.25, (34, 3, 3), "yz")
    model = lbm.LatticeBoltzmann(slit, viscosity=2.7, density=1.7, time_step=0.07, acceleration=(0, 0, 0.1 / 1.7))
    run = dfl.steady_state(model)
    x = slit.coordinates[0]
    assert_allclose(run.fields["velocity"][..., 2], 0.1 * (8.5**2 / 4 - x**2) / (2 * 1.7 * 2.7), rtol=5e-5)
    assert_allclose(run.fields["stress"][..., 0, 2], -0.1 * x, atol=1e-4)
    assert_allclose(model.permeability(run), 8.5**2 / 12, rtol=1e-3)


def test_shear_flow_starts_up_as_the_fourier_series_says():
    slit, gap, times = grid(0.6, (3, 12, 3), "xz"), 12 * 0.6, 0.02 * np.arange(20, 221, 20)
    # From step 20: by ESPResSo's first, step 60, the start has all but faded.
    walls = {"bottom": lbm.Wall((-0.15, 0, 0)), "top": lbm.Wall((0.15, 0, 0))}
    model = lbm.LatticeBoltzmann(slit, viscosity=5.2, density=2.3, time_step=0.02, boundaries=walls)
    run = dfl.simulate(model, until=times[-1], record={"maps": observe.Snapshots("velocity", times=times)})
    y, k = slit.axes[1], np.arange(1, 50)[:, None, None]
    modes = np.exp(-5.2 * (2 * np.pi * k / gap) ** 2 * times[:, None]) * np.sin(2 * np.pi * k * y / gap)
    exact = 0.3 * (y / gap + np.sum((-1) ** k * modes / (np.pi * k), axis=0))
    assert run.steps == 220 and np.abs(exact[0] - exact[-1]).max() > 0.01
    assert_allclose(run.records["maps"]["velocity"][:, 1, :, 1, 0], exact, atol=8e-4)


@pytest.mark.slow
def test_circular_couette_flow_and_its_torque():
    slab, inner, outer = grid(0.5, (62, 62, 1), "z"), 8.1 * 0.5, 30.1 * 0.5
    spin = 0.01 / inner
    rod, pipe = (shapes.Cylinder((0, 0, -1), (0, 0, 1), radius) for radius in (inner, outer))
    model = lbm.LatticeBoltzmann(
        slab,
        viscosity=3.2,
        density=0.5,
        time_step=0.1,
        solid={"rod": rod, "pipe": ~pipe},
        boundaries={"rod": lbm.Wall(lambda x, y, z: (-spin * y, spin * x, 0))},
    )
    run = dfl.steady_state(model, record={name: observe.Torque(name, about=(0, 0, 0)) for name in ("rod", "pipe")})
    x, y, _ = slab.coordinates
    b = spin * inner**2 * outer**2 / (outer**2 - inner**2)
    exact = np.stack([-y, x, 0 * x], axis=-1) * (b / (x**2 + y**2) - b / outer**2)[..., None]
    assert_allclose(run.fields["velocity"][run.wet], exact[run.wet], atol=4e-4)
    torque = 4 * np.pi * 0.5 * 3.2 * b * 0.5
    assert_allclose([run.records["rod"], run.records["pipe"]], [(0, 0, -torque), (0, 0, torque)], atol=0.005 * torque)


def test_each_wall_carries_half_the_force():
    slit, force = grid(0.5, (12, 4, 4), "yz"), np.array([-0.01, 0.02, 0.03])
    model = lbm.LatticeBoltzmann(slit, viscosity=3.5, density=0.5, time_step=0.05, acceleration=force / 0.5)
    run = dfl.steady_state(model, record={side: observe.Force(side) for side in ("left", "right")})
    assert_allclose(list(run.records.values()), 2 * [force * np.prod(slit.size) / 2], rtol=0.02)


@pytest.mark.many_steps
def test_a_thermal_fluid_has_its_temperature():
    box, energy = grid(0.8, (12, 12, 12), "xyz"), 0.2
    model = lbm.LatticeBoltzmann(box, viscosity=0.3, density=0.8, time_step=0.005, temperature=energy / 1.380649e-23)
    record = {"maps": observe.Snapshots(["velocity", "density"], times=np.linspace(8, 10, 11))}
    first, again, other = (dfl.simulate(model, until=10, record=record, key=jax.random.key(k)) for k in (0, 0, 1))
    velocity, density = (np.asarray(first.records["maps"][name], np.float64) for name in ("velocity", "density"))
    assert_allclose(0.8 * 0.8**3 * np.mean(velocity**2), energy, rtol=0.05)
    # Density fluctuates by ρ kT / (c² V), and the noise adds neither mass nor momentum.
    assert_allclose(np.var(density), 0.8 * energy / ((0.8 / 0.005) ** 2 / 3 * 0.8**3), rtol=0.05)
    assert np.abs(velocity.mean(axis=(1, 2, 3))).max() < 1e-4 * velocity.std()
    assert np.array_equal(first.fields["velocity"], again.fields["velocity"])
    assert abs(np.corrcoef(first.fields["velocity"].ravel(), other.fields["velocity"].ravel())[0, 1]) < 0.05
