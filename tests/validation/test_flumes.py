"""The cases of experiments/flume_measurements.py."""

import pytest

from experiments import flume_measurements as cases


@pytest.mark.slow
def test_monais_gauges_are_within_four_millimetres(real_data):
    assert cases.rmse(*cases.monai()[2:]).max() < 4e-3
