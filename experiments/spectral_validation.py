"""Spectral elements against exact solutions and Schäfer and Turek's cylinder, in float64. Minutes on a CPU."""

import argparse
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import difflow as dfl
from difflow import inverse, observe, spectral

DECAY = 20 - np.sqrt(400 + 4 * np.pi**2)
# Drag, lift and the pressure difference at Re 20.
PUBLISHED = np.array([5.5795352, 0.0106189, 0.1175202])


def at_nodes(model, velocity):
    return np.stack(np.broadcast_arrays(*velocity(*model.nodes.points.T)), axis=-1)


def kovasznay(x, y):
    """At Re 40."""
    wake = np.exp(DECAY * x)
    return 1 - wake * np.cos(2 * np.pi * y), DECAY / (2 * np.pi) * wake * np.sin(2 * np.pi * y)


def kovasznay_error(degree):
    """The largest error in the velocity of the steady state that is reached from rest."""
    model = spectral.NavierStokes(
        dfl.Grid(size=(1.5, 1), cells=(3, 2), origin=(-0.5, -0.5), periodic="y"),
        degree=degree,
        viscosity=1 / 40,
        time_step=0.004,
        order=1,
        tolerance=1e-2,
        boundaries={("left", "right"): spectral.Velocity(kovasznay)},
    )
    return np.abs(dfl.steady_state(model, tolerance=1e-12).fields["velocity"] - at_nodes(model, kovasznay)).max()


def kovasznay_fit(degree=7):
    """The inflow's size and the viscosity, from exact velocities at 12 points. Also the RMSE at 12 more."""
    model = spectral.NavierStokes(
        dfl.Grid(size=(3.5, 0.5), cells=(6, 1), origin=(-0.5, 0)),
        degree=degree,
        viscosity=1 / 25,
        time_step=0.005,
        order=1,
        tolerance=1e-3,
        boundaries={
            "left": spectral.Velocity(0.7, profile=kovasznay),
            ("bottom", "top"): spectral.Symmetry(),
            "right": spectral.Outflow(),
        },
    )
    seen, unseen = np.random.default_rng(0).uniform((-0.4, 0), (1.2, 0.5), (2, 12, 2))
    problem = inverse.Problem(
        model,
        until=None,
        unknowns={
            "inflow": inverse.Unknown(lambda m: m.boundaries["left"].velocity, bounds=(0.5, 1.3)),
            "viscosity": inverse.Unknown(lambda m: m.viscosity, bounds=(0.015, 0.1)),
        },
        data=[inverse.Observed(observe.Gauges("velocity", seen), np.stack(kovasznay(*seen.T), axis=-1), sigma=1e-3)],
    )
    fit = inverse.fit(problem)
    found = fit.simulate({"unseen": observe.Gauges("velocity", unseen)}).records["unseen"]
    return fit, np.sqrt(np.mean((found - np.stack(kovasznay(*unseen.T), axis=-1)) ** 2))


def taylor_green_error(order, steps, walls=False):
    """The largest error after 1 s. The vortices drift, or advection would be a gradient and test nothing."""

    def exact(x, y, t=0.0):
        fade = np.exp(-2 * 0.2 * t)
        return 1 + fade * np.sin(x - t) * np.cos(y), -fade * np.cos(x - t) * np.sin(y)

    grid = dfl.Grid(size=(2 * np.pi, 2 * np.pi), cells=(2, 2), origin=(0, 0.5), periodic="x" if walls else "xy")
    settings = {"degree": 14, "viscosity": 0.2, "time_step": 1 / steps, "order": order}
    model, times = spectral.NavierStokes(grid, **settings), np.linspace(0, 1, 641)
    if walls:
        sides = {name: model.boundary_points(name).T for name in ("bottom", "top")}
        series = {name: np.stack(exact(*points, times[:, None]), axis=-1) for name, points in sides.items()}
        boundaries = {name: spectral.Velocity(dfl.TimeSeries(times, values)) for name, values in series.items()}
        model = spectral.NavierStokes(grid, boundaries=boundaries, **settings)
    run = dfl.simulate(model, initial={"velocity": exact}, until=1.0)
    return np.abs(run.fields["velocity"] - at_nodes(model, lambda x, y: exact(x, y, 1.0))).max()


def ethier_steinman(x, y, z):
    """At t = 0. It fades as exp(-ν d² t)."""
    a, d = np.pi / 4, np.pi / 2

    def component(x, y, z):
        return -a * (np.exp(a * x) * np.sin(a * y + d * z) + np.exp(a * z) * np.cos(a * x + d * y))

    return component(x, y, z), component(y, z, x), component(z, x, y)


def ethier_steinman_error(degree, mesh=None):
    """The largest error after 0.02 s."""
    mesh, times = mesh or dfl.Grid(size=(2, 2, 2), cells=(2, 2, 2), origin=(-1, -1, -1)), np.linspace(0, 0.02, 41)
    fading = np.exp(-0.1 * np.pi**2 / 4 * times)
    sides = (
        ("left", "right", "bottom", "top", "back", "front") if isinstance(mesh, dfl.Grid) else tuple(mesh.boundaries)
    )
    boundaries = {sides: spectral.Velocity(dfl.TimeSeries(times, fading), profile=ethier_steinman)}
    model = spectral.NavierStokes(mesh, degree=degree, viscosity=0.1, time_step=1e-3, boundaries=boundaries)
    run = dfl.simulate(model, initial={"velocity": ethier_steinman}, until=times[-1])
    return np.abs(run.fields["velocity"] - fading[-1] * at_nodes(model, ethier_steinman)).max()


def cylinder_mesh():
    import gmsh

    gmsh.initialize(interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        gmsh.open(str(Path(__file__).with_name("cylinder.geo")))
        gmsh.model.mesh.generate(2)
        with tempfile.TemporaryDirectory() as folder:
            gmsh.write(f"{folder}/cylinder.msh")
            return dfl.read_mesh(f"{folder}/cylinder.msh")
    finally:
        gmsh.finalize()


def steady_cylinder(degree):
    """Drag and lift coefficients, and the pressure difference, at Re 20."""
    model = spectral.NavierStokes(
        cylinder_mesh(),
        degree=degree,
        viscosity=1e-3,
        density=1.0,
        time_step=5e-3,
        order=1,
        tolerance=0.03,
        boundaries={
            "inlet": spectral.Velocity(0.3, profile=lambda x, y: 4 * y * (0.41 - y) / 0.41**2),
            "outlet": spectral.Outflow(),
        },
    )
    record = {"force": observe.Force("cylinder"), "pressure": observe.Gauges("pressure", [(0.15, 0.2), (0.25, 0.2)])}
    found = dfl.steady_state(model, tolerance=1e-4, record=record).records
    return *(2 / (0.2**2 * 0.1) * np.asarray(found["force"])), float(found["pressure"][0] - found["pressure"][1])


def show_exact():
    for degree in range(4, 13, 2):
        print(f"Kovasznay, degree {degree}: {kovasznay_error(degree):.1e}", flush=True)
    for walls in (False, True):
        for order in (1, 2, 3):
            errors = [taylor_green_error(order, steps, walls) for steps in (40, 80, 160)]
            print(f"Taylor-Green, {walls=}, {order=}: {errors[-1]:.1e}, slopes {-np.diff(np.log2(errors)).round(2)}")
    for degree in range(3, 10, 2):
        print(f"Ethier-Steinman, degree {degree}: {ethier_steinman_error(degree):.1e}", flush=True)


def show_timed(label, solve, sizes):
    for size in sizes:
        began = time.perf_counter()
        errors = ", ".join(f"{error:+.3%}" for error in solve(size) / PUBLISHED - 1)
        print(
            f"Cylinder, {label} {size}: drag, lift, pressure {errors}; {time.perf_counter() - began:.0f} s", flush=True
        )


def show_cylinder():
    show_timed("degree", steady_cylinder, (3, 5, 7, 9))


def show_lattice():
    from experiments.lattice_validation import steady_cylinder as on_a_lattice

    # It gains nothing here from float64.
    with jax.enable_x64(False):
        show_timed("lattice, cells across", on_a_lattice, (10, 20, 30))


def show_fit():
    fit, held_out = kovasznay_fit()
    print(f"{fit}\n{fit.values}\nRMSE {fit.rmse[0]:.1e} fitted and {held_out:.1e} held out")


if __name__ == "__main__":
    parts = {"exact": show_exact, "cylinder": show_cylinder, "lattice": show_lattice, "fit": show_fit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    jax.config.update("jax_enable_x64", True)
    for name in parser.parse_args().parts or parts:
        parts[name]()
