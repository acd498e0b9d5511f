"""Meshes and checks that several test files use."""

import numpy as np

import difflow as dfl


def jittered(size, cells, shape, seed=0):
    """A rectangle with its inner nodes shaken and its cells shuffled. `shape` may be "mixed" too."""
    regular = dfl.Mesh.rectangle(size=size, cells=cells)
    random, nodes = np.random.default_rng(seed), regular.nodes.copy()
    inner = np.all((nodes > 0) & (nodes < size), axis=1)
    nodes[inner] += random.uniform(-0.2, 0.2, nodes[inner].shape) * np.divide(size, cells)
    rows = []
    for quad in regular.cells.tolist():
        a, b, c, d = quad if random.random() < 0.5 else quad[1:] + quad[:1]
        is_cut = random.random() < {"quad": 0, "mixed": 0.5, "triangle": 1}[shape]
        rows += [[a, b, c], [a, c, d]] if is_cut else [[a, b, c, d]]
    return dfl.Mesh(nodes, [rows[i] for i in random.permutation(len(rows))], regular.boundaries)


def central_differences(function, point, steps):
    return np.array([(function(point + s) - function(point - s)) / (2 * s.sum()) for s in np.diag(steps)])
