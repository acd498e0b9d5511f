"""Lattice Boltzmann against published results. Name the cases to run, or none for all: minutes on an H100.

The tests run the same functions on coarser grids.
"""

import sys

import numpy as np

import difflow as dfl
from difflow import datasets, inverse, lbm, observe, shapes

# Ghia, Ghia and Shin (1982), off the walls: u on the upright centre line and v on the level one, at Re 100 and 1000.
GHIA_Y = np.array([7, 8, 9, 13, 22, 36, 58, 64, 79, 94, 109, 122, 123, 124, 125]) / 128
GHIA_X = np.array([8, 9, 10, 12, 20, 29, 30, 64, 103, 110, 116, 121, 122, 123, 124]) / 128
# fmt: off
GHIA_U = {
    100: [-.03717, -.04192, -.04775, -.06434, -.10150, -.15662, -.21090, -.20581, -.13641, .00332, .23151, .68717,
          .73722, .78871, .84123],
    1000: [-.18109, -.20196, -.22220, -.29730, -.38289, -.27805, -.10648, -.06080, .05702, .18719, .33304, .46604,
           .51117, .57492, .65928],
}
GHIA_V = {
    100: [.09233, .10091, .10890, .12317, .16077, .17507, .17527, .05454, -.24533, -.22445, -.16914, -.10313, -.08864,
          -.07391, -.05906],
    1000: [.27485, .29012, .30353, .32627, .37095, .33075, .32235, .02426, -.31966, -.42665, -.51550, -.39188, -.33714,
           -.27669, -.21388],
}
# fmt: on
UPRIGHT = observe.Gauges("velocity", [(0.5, y) for y in GHIA_Y])
LEVEL = observe.Gauges("velocity", [(x, 0.5) for x in GHIA_X])
# Zick and Homsy (1982): the drag over 6πμaU in a simple cubic array, by solid fraction.
ZICK_HOMSY = {0.027: 2.008, 0.064: 2.810, 0.125: 4.292, 0.216: 7.442, 0.343: 15.4, 0.45: 28.1, 0.5236: 42.1}
# Mosser, Dubrule and Blunt (2017): computed permeabilities along x, y and z in voxel², by each cube's corner.
BEREA = {
    (0, 0, 0): (0.0677, 0.0553, 0.0490),
    (128, 128, 128): (0.0737, 0.0667, 0.0684),
    (256, 256, 256): (0.0308, 0.0498, 0.0450),
}


def cavity(reynolds, cells, lid=1.0, **options):
    grid = dfl.Grid(size=(1, 1), cells=(cells, cells))
    return lbm.LatticeBoltzmann(
        grid, viscosity=1 / reynolds, max_speed=1, boundaries={"top": lbm.Wall((lid, 0))}, **options
    )


def ghia_error(reynolds, cells):
    """The largest difference from the table, over the lid's speed."""
    found = dfl.steady_state(cavity(reynolds, cells), tolerance=1e-4, record={"u": UPRIGHT, "v": LEVEL}).records
    return float(
        np.abs([found["u"][:, 0] - np.array(GHIA_U[reynolds]), found["v"][:, 1] - np.array(GHIA_V[reynolds])]).max()
    )


def fit_lid(cells):
    """Both components of the lid's velocity from Ghia's u, starting at half the speed. His v is held out."""
    gaps = np.full(len(GHIA_Y), np.nan)
    problem = inverse.Problem(
        cavity(100, cells, lid=0.5),
        until=None,
        tolerance=1e-5,
        unknowns={"lid": inverse.Unknown(lambda m: m.boundaries["top"].velocity)},
        data=[inverse.Observed(UPRIGHT, np.column_stack([GHIA_U[100], gaps]), sigma=0.005)],
    )
    return inverse.fit(problem)


def cylinder(peak, cells_across, max_speed, **options):
    """Schäfer and Turek (1996). Also gives what turns a force into a coefficient."""
    model = lbm.LatticeBoltzmann(
        dfl.Grid(size=(2.2, 0.41), cells=(22 * cells_across, round(4.1 * cells_across))),
        viscosity=1e-3,
        density=1.0,
        max_speed=max_speed,
        solid={"cylinder": shapes.Sphere((0.2, 0.2), 0.05)},
        boundaries={
            "left": lbm.Velocity(peak, profile=lambda x, y: 4 * y * (0.41 - y) / 0.41**2),
            "right": lbm.Outflow(),
        },
        **options,
    )
    return model, 2 / ((2 / 3 * peak) ** 2 * 0.1)


def steady_cylinder(cells_across):
    """Drag and lift coefficients, and the pressure difference, at Re 20."""
    model, scale = cylinder(0.3, cells_across, 0.4)
    record = {"force": observe.Force("cylinder"), "pressure": observe.Gauges("pressure", [(0.15, 0.2), (0.25, 0.2)])}
    found = dfl.steady_state(model, tolerance=1e-4, record=record).records
    return *(scale * np.asarray(found["force"])), float(found["pressure"][0] - found["pressure"][1])


def shedding_cylinder(cells_across, max_speed):
    """The Strouhal number, and the greatest drag and lift coefficients, at Re 100."""
    (model, scale), times = cylinder(1.5, cells_across, max_speed), np.linspace(8, 10, 1001)
    run = dfl.simulate(model, until=10, record={"force": observe.Force("cylinder", times)})
    drag, lift = scale * np.asarray(run.records["force"]).T
    rising = np.flatnonzero((lift[:-1] < 0) & (lift[1:] >= 0))
    crossings = times[rising] - lift[rising] * np.diff(times)[rising] / np.diff(lift)[rising]
    return 0.1 / np.diff(crossings).mean(), drag.max(), lift.max()


def sphere_drag(fraction, cells):
    radius = (3 * fraction / (4 * np.pi)) ** (1 / 3)
    model = lbm.LatticeBoltzmann(
        dfl.Grid(size=(1, 1, 1), cells=3 * (cells,), periodic="xyz"),
        viscosity=1.0,
        time_step=0.5 / cells**2,
        acceleration=(0.1, 0, 0),
        solid=shapes.Sphere((0.5, 0.5, 0.5), radius),
    )
    return 1 / (6 * np.pi * radius * float(model.permeability(dfl.steady_state(model, tolerance=1e-4))))


def taylor_green(cells, **options):
    """The peak of -dE/dt at Re 1600, and its time."""
    grid = dfl.Grid(size=3 * (2 * np.pi,), cells=3 * (cells,), periodic="xyz")
    model = lbm.LatticeBoltzmann(grid, viscosity=1 / 1600, density=1.0, max_speed=1.5, **options)
    state = {
        "velocity": lambda x, y, z: (np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z), 0),
        "pressure": lambda x, y, z: (np.cos(2 * x) + np.cos(2 * y)) * (np.cos(2 * z) + 2) / 16,
    }
    history = []
    for until in np.arange(7, 11, 0.1):
        run = dfl.simulate(model, initial=state, until=until)
        state = run.state
        history.append((float(run.time), 0.5 * float((run.fields["speed"] ** 2).mean())))
    times, energy = np.transpose(history)
    dissipation = -np.gradient(energy, times)
    return dissipation.max(), times[dissipation.argmax()]


def rock_permeability(solid, axis):
    """In voxel², between two pressures, with walls on the other four sides."""
    inlet, outlet = (("left", "right"), ("bottom", "top"), ("back", "front"))[axis]
    model = lbm.LatticeBoltzmann(
        dfl.Grid(size=solid.shape, cells=solid.shape),
        # The answer does not depend on the viscosity, and pressure spreads through the pores faster with a low one.
        viscosity=0.02,
        density=1.0,
        time_step=1.0,
        solid=solid,
        boundaries={inlet: lbm.Pressure(1e-4), outlet: lbm.Pressure(0.0)},
    )
    return float(model.permeability(dfl.steady_state(model, tolerance=1e-3)))


def show_ghia():
    for reynolds, cells in ((100, 128), (1000, 256)):
        print(f"Cavity, Re {reynolds}, {cells}²: within {ghia_error(reynolds, cells):.2%} of the lid's speed")


def show_lid():
    fit = fit_lid(64)
    held_out = dfl.steady_state(fit.model, record={"v": LEVEL}).records["v"][:, 1] - np.array(GHIA_V[100])
    print(fit, f"\nRMSE of the held-out v: {np.sqrt(np.mean(held_out**2)):.4f} m/s")


def show_cylinder():
    found, published = steady_cylinder(40), (5.5795352, 0.0106189, 0.1175202)
    for name, value, reference in zip(("drag", "lift", "pressure difference"), found, published, strict=True):
        print(f"Cylinder, Re 20, {name}: {value:.5g} ({value / reference - 1:+.2%})")
    print("Cylinder, Re 100: Strouhal {:.4f}, greatest drag {:.3f} and lift {:.3f}".format(*shedding_cylinder(60, 5)))


def show_spheres():
    for fraction, published in ZICK_HOMSY.items():
        drag = sphere_drag(fraction, 48)
        print(f"Spheres, solid fraction {fraction}: {drag:.4g} against {published} ({drag / published - 1:+.2%})")


def show_taylor_green():
    for options in ({"collision": "bgk"}, {"collision": "regularised", "lattice": "D3Q27"}):
        peak, time = taylor_green(256, **options)
        print(f"Taylor-Green, 256³, {options}: {peak:.6f} ({peak / 0.0128575 - 1:+.1%}) at t = {time:.2f}")


def show_berea():
    rock = datasets.berea()
    for corner, published in BEREA.items():
        cube = rock[tuple(slice(start, start + 128) for start in corner)]
        found = ", ".join(f"{rock_permeability(cube, axis):.4f}" for axis in (2, 1, 0))
        print(
            f"Berea cube at {corner}: {found} voxel² along columns, rows and pages; published {published}", flush=True
        )


if __name__ == "__main__":
    cases = {name.removeprefix("show_"): show for name, show in globals().items() if name.startswith("show_")}
    if not set(sys.argv[1:]) <= set(cases):
        sys.exit(f"The cases are: {', '.join(cases)}.")
    for case in sys.argv[1:] or cases:
        cases[case]()
