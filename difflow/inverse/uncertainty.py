"""The posterior near a fit's best values, as a Gaussian: the priors, narrowed along what the data inform."""

import functools
from typing import Any, NamedTuple

import numpy as np

from difflow.base.arrays import float_type
from difflow.inverse.noise import estimate_noise
from difflow.inverse.parameters import FEW
from difflow.inverse.problem import Problem, Trial
from difflow.inverse.spaces import probes

NINETY_FIVE = 1.96
# In typical changes: the spread that stands for no prior, and the standard error that counts as infinite.
_WIDE, _ENDLESS = 1e6, 1e3
# A direction that the data see this weakly, against the prior, would narrow it by 2 %.
_WEAK = 0.2
_PROBES = 256
# The widest difference, in typical changes; and how far it must raise a standard error to be believed.
_WIDEST_SHARE, _ROUGH_GROWTH = 0.4, 1.3


class Linearisation(NamedTuple):
    """Orthonormal combinations of the residuals, and their gradients by the values, as rows.

    Leaving combinations out discards data, so an incomplete one can only overstate the errors. `combinations` are
    columns; a fit saved by the first release has none, and so keeps its errors of the given sigmas.
    """

    residuals: np.ndarray
    rows: np.ndarray
    is_complete: bool
    combinations: np.ndarray | None


def linearise(problem: Problem, trial: Trial, rank: int) -> Linearisation:
    """With at most `rank` runs of each mode."""
    values, (residuals, slopes) = trial.values, problem._least_squares(trial)
    if len(values) <= FEW:
        return _across_the_errors(problem, trial, residuals, slopes)
    if trial.jacobian is not None:
        jacobian = trial.jacobian
    elif len(values) <= rank and len(values) <= 4 * len(slopes):
        jacobian = problem._linearise(values).jacobian
    elif len(slopes) <= rank:
        rows = np.array([problem._pull(values, seed) for seed in np.diag(slopes)])
        return Linearisation(residuals, rows, True, np.eye(len(slopes)))
    else:
        return _strongest(problem, values, residuals, slopes, rank)
    assert jacobian is not None
    return _whole(jacobian, residuals)


def _across_the_errors(problem: Problem, trial: Trial, residuals: np.ndarray, slopes: np.ndarray) -> Linearisation:
    """A rough model's steep ripples look like information, so differences widen until they span the standard errors."""
    parameters, values = problem._parameters, trial.values
    typical = parameters.typical_change(values)

    def differences(shares: np.ndarray, is_central: bool) -> Linearisation:
        def at(place: np.ndarray) -> np.ndarray:
            # A fit by gradients has compiled that program, and no other.
            run = problem._try if trial.jacobian is None else problem._run
            return problem._measured((trial if place is values else run(place)).predicted)

        rows = []
        for step in np.diag(shares * typical):
            back = values - step if is_central and parameters.contains(values - step) else values
            rows.append((at(values + step) - at(back)) / np.sum(values + step - back))
        return _whole(np.array(rows) * slopes, residuals)

    def errors_of(linearisation: Linearisation) -> np.ndarray:
        return Uncertainty(problem, trial, linearisation._replace(combinations=None)).stderr / np.abs(typical)

    narrowest = 1e-2 if float_type().itemsize == 4 else 1e-3
    shares = np.full(len(values), narrowest if trial.jacobian is None else 0)
    found = differences(shares, False) if trial.jacobian is None else _whole(trial.jacobian, residuals)
    while np.any((wanted := np.clip(errors := errors_of(found), narrowest, _WIDEST_SHARE)) > 2 * shares):
        wider = differences(shares := np.maximum(shares, wanted), True)
        # A smooth model keeps its own slopes: wide differences would only add its curvature.
        if not np.any(errors_of(wider) > _ROUGH_GROWTH * errors):
            break
        found = wider
    return found


def _whole(jacobian: np.ndarray, residuals: np.ndarray) -> Linearisation:
    if not np.isfinite(jacobian).all():
        return Linearisation(np.zeros(1), np.full((1, len(jacobian)), np.nan), True, None)
    combinations, rows = np.linalg.qr(jacobian.T)
    return Linearisation(residuals @ combinations, rows, True, combinations)


def _strongest(problem: Problem, values: np.ndarray, residuals: Any, slopes: np.ndarray, rank: int) -> Linearisation:
    """Golub and Kahan's bidiagonalisation finds first the combinations that say most against the prior."""
    coordinates, spread = problem._coordinates, prior_spread(problem, values)[:, None]
    typical, random = np.abs(problem._parameters.typical_change(values)), np.random.default_rng(0)
    combinations, directions, rows, whitened = [], [], [], []
    fresh, weak = random.normal(size=len(slopes)), 0
    while len(rows) < rank and weak < 3:
        combinations.append(_new_part(fresh, combinations, random))
        rows.append(problem._pull(values, combinations[-1] * slopes))
        if not np.isfinite(rows[-1]).all():
            break
        whitened.append((spread * coordinates.pull(values, rows[-1][:, None]))[:, 0])
        directions.append(_new_part(whitened[-1], directions, random))
        weak = weak + 1 if abs(directions[-1] @ whitened[-1]) < _WEAK else 0
        change = coordinates.push(values, spread * directions[-1][:, None]).T
        fresh = problem._tangents(values, change / np.abs(change / typical).max())[1][0] * slopes
    return Linearisation(np.array(combinations) @ residuals, np.array(rows), weak >= 3, np.array(combinations).T)


def _new_part(vector: np.ndarray, basis: list[np.ndarray], random: np.random.Generator) -> np.ndarray:
    """A unit vector at right angles to the basis: along `vector`, unless that has nothing new."""
    rest = vector.copy()
    # Twice, since once leaves the rounding of the larger part.
    for known in 2 * basis:
        rest -= (known @ rest) * known
    if not np.linalg.norm(rest) > 1e-12 * np.linalg.norm(vector):
        return _new_part(random.normal(size=len(vector)), basis, random)
    return rest / np.linalg.norm(rest)


def prior_spread(problem: Problem, values: np.ndarray) -> np.ndarray:
    parameters, spread = problem._parameters, problem._coordinates.spread
    wide = _WIDE * np.abs(parameters.typical_change(values)) / parameters.slopes(values)
    return np.where(np.isfinite(spread), spread, wide)


class Uncertainty:
    """Works in whitened numbers, which before the data are independent and of unit variance.

    Attributes:
        noise: the covariance of the errors in the linearisation's combinations, as the residuals show it.
        departures: each kind of measurement whose errors are not as they were given.
    """

    def __init__(self, problem: Problem, trial: Trial, linearisation: Linearisation) -> None:
        self._problem, self._values, self.linearisation = problem, trial.values, linearisation
        self._spread = prior_spread(problem, trial.values)[:, None]
        self.has_failed = not np.isfinite(linearisation.rows).all()
        rows = np.nan_to_num(linearisation.rows).T
        self.whitened = (self._spread * problem._coordinates.pull(trial.values, rows)).T
        patterns, strengths, directions = np.linalg.svd(self.whitened, full_matrices=False)
        self.noise, self.departures = np.eye(len(patterns)), []
        if (combinations := linearisation.combinations) is not None and not self.has_failed:
            data, residuals = [event.data for event in problem._events.values()], problem._least_squares(trial)[0]
            absorbed = combinations @ patterns[:, strengths > 1]
            self.noise, self.departures = estimate_noise(data, residuals, combinations, absorbed)
        # The fit weighed the data by their given sigmas, so its error is the sandwich of that weighing and the noise.
        left = (1 + strengths**2) ** -0.5
        seen = patterns * strengths * left
        self._directions, self._kept = directions.T, left**2
        self._root = left[:, None] * np.linalg.cholesky(seen.T @ self.noise @ seen + np.diag(self._kept))

    def changes(self, most: int) -> np.ndarray:
        """Columns whose outer products sum to the covariance: exactly, if there are at most `most` numbers."""
        return self._pushed(self._narrowed(probes(len(self._values), most)))

    def draws(self, count: int, seed: int) -> np.ndarray:
        """Columns of changes to the position."""
        return self._spread * self._narrowed(np.random.default_rng(seed).normal(size=(count, len(self._values))).T)

    @functools.cached_property
    def stderr(self) -> np.ndarray:
        errors = np.sqrt(self._variance)
        is_endless = errors > _ENDLESS * np.abs(self._problem._parameters.typical_change(self._values))
        is_endless &= np.isinf(self._problem._coordinates.spread)
        return np.where(self.has_failed, np.nan, np.where(is_endless, np.inf, errors))

    @functools.cached_property
    def informed(self) -> np.ndarray:
        """The share of each number's prior variance that the data removed."""
        before = self._unseen_variance + np.sum(self._pushed(self._directions) ** 2, axis=1)
        return np.maximum(1 - self._variance / before, 0)

    def patterns(self, span: slice) -> float:
        """How many independent numbers the data determine there."""
        return float(np.sum(self._directions[span] ** 2 * (1 - self._kept)))

    def correlations(self, numbers: np.ndarray) -> np.ndarray:
        """Of every number with each of these, as columns."""
        picks = np.zeros((len(self._values), len(numbers)))
        picks[numbers, np.arange(len(numbers))] = 1
        whitened = self._spread * self._problem._coordinates.pull(self._values, picks)
        seen = self._directions @ (self._root @ (self._root.T @ (self._directions.T @ whitened)))
        covariance = self._pushed(self._unseen(self._unseen(whitened)) + seen)
        errors = np.sqrt(self._variance)
        errors[numbers] = np.sqrt(np.diag(covariance[numbers]))
        return np.where(self.has_failed, np.nan, np.clip(covariance / np.outer(errors, errors[numbers]), -1, 1))

    def discount(self) -> np.ndarray | None:
        """Columns along which half the squared residual is to be taken off the loss, for the noise that they show."""
        if not self.departures or self.linearisation.combinations is None:
            return None
        variances, directions = np.linalg.eigh(self.noise)
        return self.linearisation.combinations @ directions * np.sqrt(np.maximum(1 - 1 / variances, 0))

    @functools.cached_property
    def _variance(self) -> np.ndarray:
        return self._unseen_variance + np.sum(self._pushed(self._directions @ self._root) ** 2, axis=1)

    def _narrowed(self, columns: np.ndarray) -> np.ndarray:
        return self._unseen(columns) + self._directions @ (self._root @ (self._directions.T @ columns))

    @functools.cached_property
    def _unseen_variance(self) -> np.ndarray:
        columns = probes(len(self._values), _PROBES)
        blocks = np.array_split(columns, max(1, columns.shape[1] // 32), axis=1)
        return np.sum([np.sum(self._pushed(self._unseen(block)) ** 2, axis=1) for block in blocks], axis=0)

    def _unseen(self, columns: np.ndarray) -> np.ndarray:
        if self._directions.shape[1] == len(columns):
            return np.zeros_like(columns)
        return columns - self._directions @ (self._directions.T @ columns)

    def _pushed(self, columns: np.ndarray) -> np.ndarray:
        return self._problem._coordinates.push(self._values, self._spread * columns)
