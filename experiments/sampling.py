"""Samples a river's posterior with BlackJAX and with NumPyro, beside the linearised errors. A twin experiment.

It needs those two installed.
"""

import jax
import numpy as np

import difflow as dfl
from difflow import inverse
from experiments.interval_coverage import GAUGES, NOISE, RUN, TRUTH, UNKNOWNS, reach


def with_blackjax(density, count):
    import blackjax

    warm_key, key = jax.random.split(jax.random.key(0))
    warm_up = blackjax.window_adaptation(blackjax.nuts, density, is_mass_matrix_diagonal=False)
    (state, settings), _ = warm_up.run(warm_key, density.start, num_steps=count // 2)
    _, (states, _) = blackjax.util.run_inference_algorithm(key, blackjax.nuts(density, **settings), count, state)
    return density.values(states.position)


def with_numpyro(density, count):
    from numpyro.infer import MCMC, NUTS

    sampler = NUTS(potential_fn=lambda vector: -density(vector), dense_mass=True)
    chain = MCMC(sampler, num_warmup=count // 2, num_samples=count, progress_bar=False)
    chain.run(jax.random.key(0), init_params=density.start)
    return density.values(chain.get_samples())


if __name__ == "__main__":
    exact = dfl.simulate(reach(**TRUTH), record={"gauges": GAUGES}, **RUN).records["gauges"]
    data = [inverse.Observed(GAUGES, exact + np.random.default_rng(0).normal(0, NOISE, exact.shape), NOISE)]
    fit = inverse.fit(inverse.Problem(reach(0.04, 0.04, 1.3), unknowns=UNKNOWNS, data=data, **RUN))
    print("Linearised:", ", ".join(f"{name} {fit.values[name]:.4g} ± {fit.stderr[name]:.2g}" for name in TRUTH))
    for sampler in (with_blackjax, with_numpyro):
        found = sampler(fit.log_density(), 400)
        figures = (f"{name} {found[name].mean():.4g} ± {found[name].std():.2g}" for name in TRUTH)
        print(f"{sampler.__name__}:", ", ".join(figures), flush=True)
