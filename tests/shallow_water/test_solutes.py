"""Dispersion and decay."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import difflow as dfl
from difflow import shallow_water as sw
from experiments import shallow_water_validation as cases


@pytest.mark.slow
@pytest.mark.parametrize("degrees", [0, 30])
@pytest.mark.parametrize("shape", ["quad", "triangle"])
def test_a_plume_spreads_along_the_flow_and_across_it_as_it_is_told(degrees, shape):
    along, across, least = cases.plume(degrees, shape)
    assert abs(along) < 0.05 and abs(across) < 0.05 and least >= 0


def test_in_uniform_flow_a_band_spreads_by_the_shear_and_decays():
    mesh, slope, depth = dfl.Mesh.rectangle(size=(600, 40), cells=(6, 40)), 1e-3, 1.0
    speed, y = slope**0.5 / 0.03, mesh.centroids[:, 1]
    band = np.exp(-((y - 20) ** 2) / 8)
    model = sw.ShallowWater(
        mesh,
        bed=lambda x, y: -slope * x,
        manning=0.03,
        boundaries={"left": sw.Discharge(40 * speed, concentration={"old": 1.0}), "right": sw.NormalDepth(slope)},
        solutes={"band": sw.Solute(shear_dispersion=(5.93, 0.6)), "old": sw.Solute(decay=0.01)},
    )
    run = dfl.simulate(model, initial={"depth": depth, "velocity": (speed, 0), "band": band, "old": 1.0}, until=50)
    last = np.s_[-40:]
    variances = [np.average((y[last] - 20) ** 2, weights=c[last]) for c in (band, run.fields["band"])]
    assert_allclose(np.diff(variances), 2 * 0.6 * depth * (9.81 * depth * slope) ** 0.5 * 50, rtol=0.01)
    assert_allclose(run.fields["old"][last], np.exp(-0.5), rtol=1e-3)
    assert all(abs(ledger.error) < 1e-4 * ledger.final for ledger in run.balance.values())
    assert run.balance["old"].sources < -0.3 * run.balance["old"].initial
