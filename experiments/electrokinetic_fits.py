"""Three electrokinetic fits."""

import numpy as np

import difflow as dfl
from difflow import electrokinetics as ek
from difflow import inverse, observe
from experiments.electrokinetic_validation import charging_current, plates, salt, slit, slit_speeds, water

# In C/m², on 16 patches of the floor.
PATTERN = 1e-3 * np.array([-2, -2, -1.5, -0.5, 1, 2, 2, 1, -1, -1, 0.5, 1.5, 0.5, -0.5, -1, -1.5])


def fit_zeta(gap=100e-9):
    """To the exact profile of -25 mV, from -10 mV."""
    model, heights = slit(50, gap, zeta=-0.01, across=1), np.linspace(0.04, 0.96, 24) * gap
    exact = np.stack([slit_speeds(heights, gap), 0 * heights], axis=-1)
    gauges = observe.Gauges("velocity", [(model.grid.axes[0][0], y) for y in heights])
    zeta = inverse.Unknown(lambda m: (m.boundaries["bottom"].zeta, m.boundaries["top"].zeta), tied=True)
    return inverse.fit(
        inverse.Problem(model, unknowns={"zeta": zeta}, data=[inverse.Observed(gauges, exact, sigma=1e-6)])
    )


def fit_diffusivity():
    """To the exact current into two plates at 2e-9 m²/s, from half that."""
    times, exact = charging_current((model := plates(diffusivity=1e-9)).grid)
    data = inverse.Observed(observe.Current("left", times), exact, sigma=0.01 * exact[0])
    both = inverse.Unknown(lambda m: [ion.diffusivity for ion in m.ions.values()], bounds=(1e-10, 1e-8), tied=True)
    return inverse.fit(inverse.Problem(model, until=times[-1], unknowns={"D": both}, data=[data]))


def patterned(charges, cells_per_patch):
    grid = dfl.Grid(size=(192e-9, 64e-9), cells=(48 * cells_per_patch // 3, 16 * cells_per_patch // 3), periodic="x")
    floor = ek.Wall(charge=dfl.Zoned(np.arange(grid.cells[0]) // cells_per_patch, dict(enumerate(charges))))
    return ek.Electrokinetics(grid, ions=salt(), solvent=water(), electric_field=(1e5, 0), boundaries={"bottom": floor})


def fit_pattern(noise=0.03):
    """A twin experiment, whose data come from cells half as wide. Gives the charges, the fit and the held-out RMSE."""
    random = np.random.default_rng(0)
    points = random.uniform((0, 4e-9), (192e-9, 40e-9), (600, 2))
    gauges = {"fitted": observe.Gauges("velocity", points[:400]), "held": observe.Gauges("velocity", points[400:])}
    true = dfl.steady_state(patterned(PATTERN, 6), record=gauges).records
    sigma = noise * np.sqrt(np.mean(np.square(true["fitted"])))
    measured = {name: values + random.normal(0, sigma, values.shape) for name, values in true.items()}
    problem = inverse.Problem(
        patterned(0 * PATTERN, 3),
        unknowns={"charge": inverse.Unknown(lambda m: m.boundaries["bottom"].charge.values, scale=1e-3)},
        data=[inverse.Observed(gauges["fitted"], measured["fitted"], sigma=sigma)],
        tolerance=1e-4,
    )
    fit = inverse.fit(problem)
    misses = dfl.steady_state(fit.model, record=gauges).records["held"] - measured["held"]
    return np.array([fit.values["charge"][str(n)] for n in range(16)]), fit, np.sqrt(np.mean(misses**2)), sigma


if __name__ == "__main__":
    print(fit_zeta(), fit_diffusivity(), sep="\n\n", flush=True)
    charges, fit, held_out, sigma = fit_pattern()
    print(fit, f"Held-out RMSE {held_out:.3g} m/s, with noise of {sigma:.3g} m/s.", sep="\n")
    errors = np.abs(charges - PATTERN)
    print(f"The charges are off by {np.sqrt(np.mean(errors**2)):.2g} C/m² (RMS), and {errors.max():.2g} at most.")
