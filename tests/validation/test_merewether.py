import numpy as np
import pytest

from experiments import merewether, merewether_fit


@pytest.mark.slow
def test_one_case_file_gives_the_five_marks_within_15_cm(real_data, tmp_path):
    errors = merewether.errors(merewether.set_up(tmp_path))
    assert errors.shape == (5,) and np.abs(errors).mean() <= 0.15


@pytest.mark.slow
def test_five_marks_do_not_determine_two_manning_values(real_data, tmp_path):
    fit = merewether_fit.calibrate(tmp_path, 4.0)
    assert "the 5 measurements do not determine n['ground'], n['road']" in str(fit)
