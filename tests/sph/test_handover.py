"""A state that goes on in another tank."""

import contextlib

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import difflow as dfl
from difflow import sph
from difflow.shapes import Box

pytestmark = [pytest.mark.xdist_group("handover"), pytest.mark.filterwarnings("ignore:Most of the solid")]
RAFT = {"raft": sph.FreeBody(Box((0.5, 0.5), (0.8, 0.8)), mass=50.0)}
GATE = Box((0.1, 0), (0.2, 0.6))


def tank(**changes):
    """Twelve particles, in four columns."""
    options = {"size": (1.0, 1.0), "water": Box((0, 0), (0.4, 0.3)), "spacing": 0.1, "max_speed": 3.0, "bodies": RAFT}
    return sph.Fluid(**options | changes)


def at_once(model, state):
    return dfl.simulate(model, initial=state, until=0)


@pytest.fixture(scope="module")
def first():
    return at_once(tank(), {"velocity": lambda x, y: (x, -y)})


def test_water_and_bodies_stay_where_they_are_in_a_larger_tank(first):
    run = at_once(tank(origin=(-0.4, -0.2), size=(1.5, 1.2), capacity=20), first.state)
    assert_array_equal(run.wet[:20], np.arange(20) < 12)
    assert_array_equal(run.geometry.is_water(run.fields["position"]), run.wet)
    for name, values in first.fields.items():
        assert_allclose(np.delete(run.fields[name], np.s_[12:20], axis=0), values, atol=1e-6)


def test_rows_close_up_in_fewer_slots(first):
    state, gated = tank().remove(first.state, GATE), tank(solid=GATE)
    assert gated.geometry.capacity == 9
    assert_allclose(gated.read(state, "velocity"), tank().read(state, "velocity"))
    assert_allclose(gated.read(state, "position"), tank().read(state, "position"))


def test_water_that_has_gone_round_is_brought_back_when_the_period_ends():
    ring = tank(periodic="x", bodies=None, water=None, capacity=1)
    state = at_once(ring, {"position": [(2.35, 0.5)]}).state
    for changes, x in [({"periodic": "x", "capacity": 2}, 2.35), ({"capacity": 1}, 0.35)]:
        assert_allclose(tank(bodies=None, water=None, **changes).read(state, "position"), [(x, 0.5)], atol=1e-6)


def test_empty_slots_are_no_water_in_a_tank_without_sides():
    model = tank(periodic="xy", bodies=None, gravity=(0, 0), capacity=15)
    run = dfl.simulate(model, initial=model.remove({"velocity": (1.0, 0.5)}, [3]), until=0.05)
    assert run.wet.sum() == 11
    assert_array_equal(run.geometry.is_water(run.fields["position"]), run.wet)
    assert_allclose(run.fields["velocity"][run.wet], np.tile([1.0, 0.5], (11, 1)), atol=1e-4)


def test_water_that_presses_into_an_old_solid_goes_on():
    floor = {"solid": Box((0, 0), (1, 0.3)), "water": None, "bodies": None}
    state = at_once(tank(**floor, capacity=1), {"position": [(0.5, 0.29)]}).state
    assert len(tank(**floor, capacity=2).read(state, "speed")) == 1


THIN = {"solid": GATE, "capacity": 12}
NO_ROOM = [
    (THIN, r"3 of the particles would start inside a solid, the first at \(0.15, 0.05\)"),
    ({"origin": (0.2, 0), "capacity": 12}, "6 of the particles would start outside the tank"),
    ({"water": None, "capacity": 11}, "capacity=12 or more"),
]


@pytest.mark.parametrize("change, message", NO_ROOM)
def test_water_with_no_room_is_refused(first, change, message):
    with pytest.raises(dfl.InputError, match=message):
        at_once(tank(**change), first.state)


@pytest.mark.parametrize(
    "change", [NO_ROOM[0][0], *(pytest.param(change, marks=pytest.mark.slow) for change, _ in NO_ROOM[1:])]
)
def test_water_with_no_room_fails_a_traced_run(first, change):
    go_on = eqx.filter_jit(lambda state: at_once(tank(**change), state))
    run = go_on(first.state)
    assert not run.ok and np.isnan(run.fields["pressure"]).all() and "water would start" in str(run.status)
    assert go_on(tank().remove(first.state, Box((0, 0), (0.2, 1)))).ok


FLOOR = {"solid": Box((0, 0), (1, 0.3)), "water": None, "bodies": None, "capacity": 1}
PLACES = {(0.5, 0.5): None, (1.02, 0.5): None, (0.5, 0.05): "inside a solid", (1.12, 0.5): "outside the tank"}


@pytest.mark.parametrize("place, where", PLACES.items())
def test_given_positions_may_press_into_a_wall_but_not_lie_behind_it(place, where):
    with pytest.raises(dfl.InputError, match=where) if where else contextlib.nullcontext():
        assert_allclose(at_once(tank(**FLOOR), {"position": [place]}).fields["position"], [place])


@pytest.mark.slow
def test_traced_positions_are_held_to_the_same_rule():
    found = jax.vmap(lambda place: at_once(tank(**FLOOR), {"position": place[None]}).ok)(np.array(list(PLACES)))
    assert_array_equal(found, [where is None for where in PLACES.values()])


@pytest.mark.parametrize("wrap", [lambda function: function, eqx.filter_jit])
@pytest.mark.parametrize(
    "change, message",
    [
        ({"spacing": 0.05}, "same spacing"),
        ({"bodies": None}, 'bodies are "raft", and this model.s none'),
        ({"bodies": {"raft": sph.FreeBody(Box((0.4, 0.5), (0.9, 0.8)), mass=50.0)}}, "have other shapes"),
    ],
)
def test_another_spacing_or_other_bodies_are_refused(first, change, message, wrap):
    with pytest.raises(dfl.InputError, match=message):
        wrap(at_once)(tank(**change), first.state)


@pytest.mark.slow
def test_a_gradient_passes_from_one_tank_to_the_next(float64):
    """A lone particle in free fall."""
    options = {"water": None, "bodies": None}
    tanks = tank(**options, capacity=2), tank(**options, capacity=1, origin=(-0.3, 0), size=(2, 1))

    def reach(speed):
        start = {"position": [(0.4, 0.6)], "velocity": (speed, 0.0)}
        state = dfl.simulate(tanks[0], initial=start, until=0.03).state
        return dfl.simulate(tanks[1], initial=state, until=0.1).fields["position"][0, 0]

    assert_allclose(jax.value_and_grad(reach)(2.0), (0.6, 0.1), rtol=1e-9)
