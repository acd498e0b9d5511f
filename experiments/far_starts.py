"""Twin experiments that count how often the default fit finds the best loss from starts all across the bounds."""

import numpy as np

import difflow as dfl
from difflow import inverse, observe
from difflow import shallow_water as sw

BOUNDS = (0.005, 0.5)
MESH = dfl.Mesh.rectangle(size=(600, 10), cells=(20, 1))
X = MESH.centroids[:, 0]
GAUGES = [(45, 5), (255, 5), (405, 5), (555, 5)]


def river(manning):
    ends = {"left": sw.Discharge(10.0), "right": sw.NormalDepth(0.001)}
    model = sw.ShallowWater(MESH, bed=-0.001 * X, manning=manning, boundaries=ends)
    return model, {"until": 2000}, observe.Gauges("depth", GAUGES, [1500, 2000])


def tide(manning):
    sea = sw.Stage(dfl.TimeSeries([0, 300, 900, 1200], [0.2, 1.0, 0.0, 0.2]))
    model = sw.ShallowWater(MESH, bed=0.001 * X - 0.5, manning=manning, boundaries={"left": sea})
    return model, {"until": 1200, "initial": {"stage": 0.2}}, observe.Gauges("stage", GAUGES, np.arange(60, 1201, 60))


def dam_break(manning):
    model, start = sw.ShallowWater(MESH, manning=manning, order=2), {"depth": 3.0 * (X < 150)}
    return model, {"until": 300, "initial": start}, observe.Gauges("depth", GAUGES, np.arange(15, 301, 15))


def outcomes(case, count=20):
    """How many fits reach the best loss within 1 %, and how many of the others claim to have converged."""

    def built(values):
        return case(dfl.Zoned(np.where(X < 300, "upper", "lower"), dict(zip(("upper", "lower"), values, strict=True))))

    (model, run, gauges), random = built([0.03, 0.06]), np.random.default_rng(0)
    exact = dfl.simulate(model, record={"gauges": gauges}, **run).records["gauges"]
    data = [inverse.Observed(gauges, exact + random.normal(0, 0.01, exact.shape), 0.01)]
    unknowns = {"n": inverse.Unknown(lambda m: m.manning.values, bounds=BOUNDS)}
    starts = [[0.03, 0.06], *np.exp(random.uniform(*np.log(BOUNDS), (count, 2)))]
    fits = [inverse.fit(inverse.Problem(built(start)[0], unknowns=unknowns, data=data, **run)) for start in starts]
    best = min(fit.loss for fit in fits)
    missed = [fit for fit in fits[1:] if fit.loss > 1.01 * best]
    return count - len(missed), sum(fit.converged for fit in missed)


if __name__ == "__main__":
    for case in (river, tide, dam_break):
        print(
            "{}: {} of 20 reach the best loss, and {} others claim to".format(case.__name__, *outcomes(case)),
            flush=True,
        )
