"""The fits of experiments/electrokinetic_fits.py."""

import numpy as np
import pytest

from experiments import electrokinetic_fits as fits

pytestmark = pytest.mark.slow


def test_zeta_comes_back_from_the_exact_profile():
    fit = fits.fit_zeta()
    assert fit.converged and fit.values["zeta"] == pytest.approx((-0.025, -0.025), rel=0.01)


def test_a_diffusivity_comes_back_from_the_exact_charging_current():
    fit = fits.fit_diffusivity()
    assert fit.converged and fit.values["D"] == pytest.approx([2e-9, 2e-9], rel=0.01)


def test_sixteen_charges_come_back_from_noisy_velocities():
    charges, _, held_out, noise = fits.fit_pattern()
    assert np.abs(charges - fits.PATTERN).max() < 0.1 * np.abs(fits.PATTERN).max()
    assert held_out < 1.3 * noise
