"""What a prompt or a notebook shows."""

import equinox as eqx
import jax
import numpy as np
import pytest
from tanks import POINTS, Tanks
from test_contract import CASES, start

import difflow as dfl
from difflow import inverse, lbm, observe
from difflow import shallow_water as sw

MESH = dfl.Mesh.rectangle(size=(1000, 10), cells=(200, 2)).replace(
    regions={"channel": lambda x, y: y < 5, "plain": lambda x, y: y > 5}
)


def test_a_model_shows_its_geometry_values_and_boundaries():
    river = sw.ShallowWater(
        MESH,
        bed=np.linspace(10, 12, 400),
        manning=dfl.Zoned(MESH.regions, {"channel": 0.03, "plain": 0.06}),
        boundaries={
            "left": sw.Discharge(dfl.TimeSeries(np.linspace(0, 3600, 61), np.linspace(5, 80, 61))),
            ("right", "top"): sw.Stage(12.4),
        },
        sources=[sw.Source((250.125, 2.5), 0.5)],
    )
    assert repr(river).splitlines() == [
        "ShallowWater on Mesh(400 quads from (0, 0) to (1000, 10), boundaries=['bottom', 'left', 'right', 'top'], "
        "regions=['channel', 'plain'])",
        "  bed: 10 to 12 (400 values)",
        "  manning: Zoned({'channel': 0.03, 'plain': 0.06})",
        "  boundaries:",
        "    left: Discharge(discharge=TimeSeries(times=0 to 3600 s (61 times), values=5 to 80 (61 values)))",
        "    right, top: Stage(stage=12.4)",
        "  sources:",
        "    Source(position=(250.125, 2.5), discharge=0.5)",
        "  order: 1",
        "  gravity: 9.81",
    ]


def test_a_lattice_shows_the_step_that_it_chose():
    cavity = lbm.LatticeBoltzmann(dfl.Grid(size=(0.1, 0.1), cells=(10, 10)), viscosity=1e-4, max_speed=0.1)
    # A tenth of a cell a step at max_speed; and 1/2 + 3 ν dt / dx².
    assert {"  time_step: 0.01", "  relaxation_time: 0.53"} <= set(repr(cavity).splitlines())


@pytest.mark.parametrize("name", CASES)
def test_every_model_is_a_few_lines_whatever_its_leaves_are(name):
    model = CASES[name].build(start(name))[0]
    traced = []
    jax.eval_shape(lambda own: traced.extend([repr(own), repr(model)]), model)
    assert "traced" in traced[0] and traced[1] == repr(model)
    others = (
        jax.eval_shape(lambda own: own, model),
        eqx.filter(model, eqx.is_inexact_array),
        jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model),
        jax.tree.map(lambda leaf: False, model),
    )
    for text in (*traced, *map(repr, others)):
        assert text.startswith(f"{type(model).__name__} on ") and len(text.splitlines()) <= 25
    assert "f32[" not in repr(model) and " _" not in repr(model)


def test_long_lists_are_cut_short():
    zones = dfl.Zoned(np.arange(100), dict.fromkeys(range(100), 0.03))
    grains = dfl.shapes.Sphere((0, 0), 1)
    for number in range(99):
        grains |= dfl.shapes.Sphere((number, 1), 1)
    assert repr(zones).endswith("and 92 more})") and repr(grains).endswith("and 92 more)")


@pytest.mark.parametrize(
    "thing, text",
    [
        (observe.Gauges("stage", POINTS, [0, 60]), "Gauges(field='stage', points=5 points, times=0 to 60 s (2 times))"),
        (observe.Peak("depth", [(382411.25, 6354377.5)]), "Peak(field='depth', points=[(382411.25, 6354377.5)])"),
        (observe.Snapshots("depth", every=600), "Snapshots(fields=['depth'], every=600)"),
        (observe.Torque("rod", about=(0, 1)), "Torque(boundary='rod', about=(0, 1))"),
        (lbm.Velocity(0.1, profile=lambda x, y: y), "Velocity(velocity=0.1, profile=a function)"),
        (sw.Rain([0, 60, 120], [1e-6, 2e-6]), "Rain(times=0 to 120 s (3 times), rates=(1e-06, 2e-06))"),
    ],
)
def test_parts_show_what_they_were_given(thing, text):
    assert repr(thing) == text


def test_a_run_shows_its_fields_traced_or_not():
    def run(depth):
        return dfl.simulate(Tanks(leak=0.5, inflow=1.0), initial={"depth": depth}, until=1.0)

    # At a depth of inflow / leak, nothing changes.
    assert "depth: (5,), 2 m" in repr(run(2.0)) and repr(run(2.0).state) == "State(time=1)"
    traced = []
    shapes = jax.eval_shape(lambda depth: (found := run(depth), traced.append(repr(found)))[0], 2.0)
    assert "depth: (5,), traced" in traced[0] and "depth: (5,)" in repr(shapes)


def test_a_problem_shows_its_unknowns_and_data_without_running(compilations):
    problem = inverse.Problem(
        Tanks(leak=0.5),
        until=2.0,
        unknowns={"leak": inverse.Unknown(lambda m: m.leak, bounds=(0.1, 2))},
        data=[inverse.Observed(observe.Gauges("depth", POINTS[:3]), [1.0, np.nan, 2.0], sigma=0.05)],
    )
    compilations.clear()
    lines = [" ".join(line.split()) for line in repr(problem).splitlines()]
    assert lines[0] == "Problem: fit 1 number to 2 measurements." and lines[1].endswith("until 2 s")
    assert {"leak 1 0.5 0.1 to 2", "Gauges of depth at 3 points 2 1 0.05 m"} <= set(lines)
    assert not compilations
