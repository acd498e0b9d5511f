"""Culverts against the FHWA's HDS-5, worked out here on its own: by root finding and a fine backwater, in NumPy."""

import itertools

import numpy as np
from scipy.optimize import brentq

import difflow as dfl
from difflow import observe
from difflow import shallow_water as sw

GRAVITY, HEIGHT, WIDTH, LENGTH = 9.81, 0.9, 1.2, 30.0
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


def standard_flow(head, *barrel):
    return brentq(lambda flow: headwater(flow, *barrel) - head, 1e-4, 20)


def error(head, drowning, kind, manning, slope):
    """Of the flow between two ponds too large to change. `head` is in barrel heights; `drowning` is the tailwater's
    level above the outlet, over the headwater's.
    """
    nodes = [(x, y) for x in (0, 1000, 1020, 2000) for y in (0, 1000)]
    mesh, drop = dfl.Mesh(nodes, [(n, n + 2, n + 3, n + 1) for n in (0, 2, 4)]), slope * LENGTH
    size = {"diameter": HEIGHT} if kind == "pipe" else {"width": WIDTH, "height": HEIGHT}
    culvert = sw.Culvert((995, 500), (995 + LENGTH, 500), manning=manning, inverts=(drop, 0), **size)
    model = sw.ShallowWater(mesh, bed=np.array([-1.0, 9.0, -1.0]), structures={"culvert": culvert})
    start = {"stage": (head * HEIGHT + drop) * np.array([1, 0, drowning])}
    flow = dfl.simulate(model, initial=start, until=1, record={"flow": observe.FlowRate("culvert")}).records["flow"]
    return float(flow) / standard_flow(head * HEIGHT, kind, manning, slope, start["stage"][2]) - 1


def errors(*barrel):
    return np.array([[error(head, drowning, *barrel) for head in HEADS] for drowning in (0, 0.5, 0.9, 0.98)])


if __name__ == "__main__":
    for barrel in BARRELS:
        found = errors(*barrel)
        print(*barrel, f"{100 * found.min():+.1f} to {100 * found.max():+.1f} %")
