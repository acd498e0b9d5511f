"""Culverts against the FHWA's HDS-5, worked out here on its own: by root finding and a fine backwater, in NumPy."""

import itertools

import numpy as np
from scipy.optimize import brentq

import difflow as dfl
from difflow import observe
from difflow import shallow_water as sw

GRAVITY, HEIGHT, WIDTH, LENGTH = 9.81, 0.9, 1.2, 30.0
ENDS = (995, 500), (995 + LENGTH, 500)
# K, M, c and Y of a square edge in a headwall.
CONSTANTS = {"pipe": (0.0098, 2.0, 0.0398, 0.67), "box": (0.061, 0.75, 0.04, 0.8)}
HEADS = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0)
BARRELS = list(itertools.product(CONSTANTS, (0.012, 0.024), (0.002, 0.02)))


def section(kind, depth):
    """The wet area and perimeter."""
    depth = np.minimum(depth, HEIGHT)
    if kind == "box":
        return WIDTH * depth, WIDTH * (1 + (depth >= HEIGHT)) + 2 * depth
    half = np.arccos(1 - 2 * depth / HEIGHT)
    return HEIGHT**2 / 4 * (half - np.sin(half) * np.cos(half)), HEIGHT * half


def headwater(flow, kind, manning, slope, tail):
    depths = HEIGHT * np.append(np.linspace(1e-3, 1, 2000), 100)
    area, perimeter = section(kind, depths)
    kinetic = (flow / area) ** 2 / (2 * GRAVITY)
    critical = np.argmin(energy := depths + kinetic)
    k, m, c, y = CONSTANTS[kind]
    x = 1.811 * flow / (area[-1] * HEIGHT**0.5)
    share = np.clip(2 * (x - 3.5), 0, 1)
    inlet = (
        (1 - share) * (energy[critical] + HEIGHT * k * x**m) + share * HEIGHT * (c * x**2 + y) - 0.5 * slope * HEIGHT
    )

    friction = (flow * manning / area) ** 2 * (perimeter / area) ** (4 / 3)
    now = np.interp(max(tail, depths[critical]), depths, energy)
    for _ in range(300):
        now = max(
            now + LENGTH / 300 * (np.interp(now, energy[critical:], friction[critical:]) - slope), energy[critical]
        )
    outlet = now + 0.5 * np.interp(now, energy[critical:], kinetic[critical:])
    return max(inlet, outlet) if now > energy[critical] else inlet


def standard_flows(head, *barrel):
    """The least and the greatest. They differ where a jump is swept out of the barrel, and the headwater drops."""
    flow = brentq(excess := lambda flow: headwater(flow, *barrel) - head, 1e-4, 20)
    lesser = next((share * flow for share in np.arange(0.7, 0.99, 0.04) if excess(share * flow) > 0), None)
    greater = next((share * flow for share in np.arange(1.4, 1.01, -0.04) if excess(share * flow) < 0), None)
    return brentq(excess, 1e-4, lesser) if lesser else flow, brentq(excess, greater, 20) if greater else flow


def through(culvert, upstream, downstream):
    """Its flow between two ponds at those levels, which are too large to change."""
    mesh = dfl.Mesh([(x, y) for x in (0, 1000, 1020, 2000) for y in (0, 1000)], [(0, 2, 3, 1), (4, 6, 7, 5)])
    model = sw.ShallowWater(mesh, bed=-1.0, structures={"culvert": culvert})
    start, record = {"stage": np.array([upstream, downstream], float)}, {"flow": observe.FlowRate("culvert")}
    return dfl.simulate(model, initial=start, until=1, record=record).records["flow"]


def error(head, drowning, kind, manning, slope):
    """`head` is in barrel heights. `drowning` is the tailwater's level above the outlet, over the headwater's."""
    size = {"diameter": HEIGHT} if kind == "pipe" else {"width": WIDTH, "height": HEIGHT}
    culvert = sw.Culvert(*ENDS, manning=manning, inverts=(slope * LENGTH, 0), **size)
    level = head * HEIGHT + slope * LENGTH
    flow = float(through(culvert, level, drowning * level))
    return flow / np.clip(flow, *standard_flows(head * HEIGHT, kind, manning, slope, drowning * level)) - 1


def errors(*barrel):
    return np.array([[error(head, drowning, *barrel) for head in HEADS] for drowning in (0, 0.5, 0.9, 0.98)])


if __name__ == "__main__":
    for barrel in BARRELS:
        found = errors(*barrel)
        print(*barrel, f"{100 * found.min():+.1f} to {100 * found.max():+.1f} %")
