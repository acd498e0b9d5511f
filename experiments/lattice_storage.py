"""What storing populations in 16 bits costs in accuracy, against exact and published results. Minutes on a CPU."""

import numpy as np

import difflow as dfl
from difflow import lbm, observe
from experiments.lattice_validation import GHIA_U, UPRIGHT, cavity, cylinder


def vortices(storage):
    """Taylor and Green's, until their speed has halved."""

    def velocity(x, y):
        return np.sin(2 * np.pi * x) * np.cos(2 * np.pi * y), -np.cos(2 * np.pi * x) * np.sin(2 * np.pi * y)

    grid, decay = dfl.Grid(size=(1, 1), cells=(128, 128), periodic="xy"), 8 * np.pi**2 * 0.002
    model = lbm.LatticeBoltzmann(grid, viscosity=0.002, density=1.0, max_speed=1.0, storage=storage)
    initial = {"velocity": velocity, "pressure": lambda x, y: (np.cos(4 * np.pi * x) + np.cos(4 * np.pi * y)) / 4}
    run = dfl.simulate(model, initial=initial, until=np.log(2) / decay)
    exact = np.stack(velocity(*grid.coordinates), axis=-1) * np.exp(-decay * run.time)
    return run, np.linalg.norm(run.fields["velocity"] - exact) / np.linalg.norm(exact)


def ghia(storage):
    run = dfl.simulate(cavity(100, 128, storage=storage), until=25, record={"u": UPRIGHT})
    return run, np.abs(run.records["u"][:, 0] - np.array(GHIA_U[100])).max()


def drag(storage):
    model, scale = cylinder(0.3, 20, 0.4, storage=storage)
    run = dfl.simulate(model, until=40, record={"force": observe.Force("cylinder")})
    return run, scale * run.records["force"][0] / 5.5795 - 1


def poiseuille(cells, storage):
    """Driven by a force, which adds little in each step."""
    grid = dfl.Grid(size=(4 / cells, 1), cells=(4, cells), periodic="x")
    model = lbm.LatticeBoltzmann(grid, viscosity=0.1, max_speed=1.0, acceleration=(0.8, 0), storage=storage)
    run, y = dfl.simulate(model, until=15), grid.coordinates[1]
    return run, run.fields["velocity"][..., 0].mean() / np.mean(4 * y * (1 - y)) - 1


CASES = {
    "Taylor-Green vortices, 128²": vortices,
    "Ghia's cavity at Re 100, 128²": ghia,
    "A cylinder's drag at Re 20": drag,
    "Poiseuille's flow, 32 across": lambda storage: poiseuille(32, storage),
    "Poiseuille's flow, 128 across": lambda storage: poiseuille(128, storage),
}

if __name__ == "__main__":
    for label, case in CASES.items():
        for storage in ("full", "float16"):
            run, error = case(storage)
            leak = run.balance["mass"].error / run.balance["mass"].final
            print(f"{label:32}{storage:8} {run.steps:7,} steps, error {error:+.3%}, ledger {leak:+.1e}", flush=True)
