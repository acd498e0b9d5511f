import numpy as np
import pytest

from experiments import merewether


@pytest.mark.slow
def test_one_case_file_gives_the_five_marks_within_15_cm(real_data, tmp_path):
    errors = merewether.errors(merewether.set_up(tmp_path))
    assert errors.shape == (5,) and np.abs(errors).mean() <= 0.15
