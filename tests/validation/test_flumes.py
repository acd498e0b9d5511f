"""The cases of experiments/flume_measurements.py."""

import pytest

from experiments import flume_measurements as cases
from experiments import monai_wave


@pytest.mark.slow
def test_monais_gauges_are_within_four_millimetres(real_data):
    assert cases.rmse(*cases.monai()[2:]).max() < 4e-3


@pytest.mark.slow
def test_monais_wave_is_recovered_from_its_gauges(real_data):
    case, fit = monai_wave.calibrate([0.112, 0.056], 40)
    assert monai_wave.correlation(case, fit.values["wave"]) >= 0.88
