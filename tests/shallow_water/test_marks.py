"""What a high-water mark reads if the flood does not reach it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import difflow as dfl
from difflow import observe
from difflow import shallow_water as sw

STRIP = dfl.Mesh.rectangle(size=(2000, 50), cells=(40, 1))
X = STRIP.centroids[:, 0]


def marks(level, bed, places, derivative="reverse", **options):
    """With still water in the first 200 m."""
    record = {"marks": observe.Peak("stage", [(x, 25) for x in places])}
    model, stage = sw.ShallowWater(STRIP, bed=bed, **options), jax.numpy.where(X < 200, level, -99)
    return dfl.simulate(model, initial={"stage": stage}, until=1, record=record, derivative=derivative).records["marks"]


def test_it_reads_the_water_that_could_rise_to_it_and_no_other():
    def read(bed):
        return marks(2.0, np.array(bed, float), [275, 425, 1900])

    hillside = np.where(X < 200, 0, 3 + X / 1000)
    assert_allclose(read(hillside), [2, 2, 4.875], atol=0.06)
    # Behind a levee of 2.5 m it lacks half a metre, and behind a ridge it is out of reach.
    assert_allclose(read(np.select([X < 200, X < 250], [0, 2.5], 1)), [0.5, 0.5, 1], atol=1e-5)
    assert_allclose(read(np.select([X < 200, X < 250], [0, 9], 3)), 3, atol=1e-5)
    assert_allclose(read(np.select([X < 200, X < 250], [0, 9], -50)), -50, atol=1e-5)


@pytest.mark.parametrize("kind", ["weir", "terrain"])
def test_a_levee_thinner_than_the_cells_counts_and_the_mark_still_pulls(kind):
    if kind == "weir":
        options = {"bed": 0.0, "structures": {"levee": sw.Weir([(200, -1), (200, 51)], 2.5)}}
    else:
        options = {"bed": lambda x, y: np.where(np.abs(x - 210) < 4, 2.5, 0.0425 - 1e-4 * x)}
    reading, slope = jax.jvp(lambda level: marks(level, places=[425], derivative="forward", **options), (2.0,), (1.0,))
    assert_allclose([reading[0], slope[0]], [-0.5, 1], atol=0.02)
