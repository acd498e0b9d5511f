import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from meshes import lowered_for_cuda
from numpy.testing import assert_allclose

import difflow as dfl
from difflow import inverse, observe
from difflow import shallow_water as sw

SLOPE, DEPTHS = 0.002, np.geomspace(0.2, 3.2, 5)
CHANNEL = dfl.Mesh.rectangle(size=(400, 10), cells=(20, 1))


def line(*weights):
    layer = eqx.nn.Linear(len(weights), "scalar", use_bias=False, key=jax.random.key(0))
    return eqx.tree_at(lambda layer: layer.weight, layer, jnp.array([weights]))


def test_the_table_is_the_networks_law_with_its_base_and_features():
    zones = dfl.Zoned(CHANNEL.centroids[:, 0] > 200, {False: 0.0, True: 1.0})
    law = sw.NetworkManning(line(-0.5, 0.25), DEPTHS, base=lambda x, y: 0.02 + x / 1e4, features=[zones])
    x = CHANNEL.centroids[:, 0]
    exact = np.outer(np.exp(-0.5 * np.linspace(-1, 1, 5)), (0.02 + x / 1e4) * np.exp(0.25 * (x > 200)))
    assert_allclose(sw.ShallowWater(CHANNEL, manning=law).manning.table(), exact, rtol=1e-5)


def test_the_networks_products_keep_all_their_digits_on_a_gpu():
    law = sw.NetworkManning(eqx.nn.MLP(1, "scalar", 6, 2, jnp.tanh, key=jax.random.key(0)), DEPTHS)
    text = lowered_for_cuda(jax.grad(lambda law: law.table().sum()), law)
    products = [row for row in text.splitlines() if "stablehlo.dot_general" in row]
    assert products and all("HIGHEST" in row for row in products)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: sw.NetworkManning(line(1.0, 2.0), DEPTHS), "must map 1 numbers to one"),
        (lambda: sw.NetworkManning(eqx.nn.Linear(1, 3, key=jax.random.key(0)), DEPTHS), "gives several"),
        (lambda: sw.NetworkManning(line(1.0), [0, 1]), "rise from above 0"),
        (lambda: sw.ShallowWater(CHANNEL, manning=sw.NetworkManning(line(1.0), DEPTHS, base=30)), "Strickler"),
    ],
)
def test_a_bad_law_is_named(make, message):
    with pytest.raises(dfl.InputError, match=message):
        make()


@pytest.mark.slow
def test_a_network_learns_a_law_from_normal_depths():
    """Each event is uniform flow at one of the depths, by Manning's formula with n = 0.04 / h^0.3."""
    network = eqx.nn.MLP(1, "scalar", 6, 1, jnp.tanh, key=jax.random.key(0))
    law, exact, events = sw.NetworkManning(network, DEPTHS), 0.04 * DEPTHS**-0.3, {}
    for depth, n in zip(DEPTHS, exact, strict=True):
        ends = {"left": sw.Discharge(10 * depth ** (5 / 3) * SLOPE**0.5 / n), "right": sw.NormalDepth(SLOPE)}
        events[f"{depth:.1f} m"] = inverse.Problem(
            sw.ShallowWater(CHANNEL, bed=-SLOPE * CHANNEL.centroids[:, 0], manning=law, boundaries=ends),
            initial={"depth": depth},
            until=6000,
            unknowns={"law": inverse.Unknown(lambda m: m.manning.weights, prior=inverse.Prior(1.0))},
            data=[inverse.Observed(observe.Gauges("depth", [(210, 5)]), [depth], 0.002 * depth)],
        )
    fit = inverse.fit(inverse.Problem.joint(events))
    assert_allclose(fit.model.manning.table(), exact, rtol=0.02)
