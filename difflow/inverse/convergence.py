"""The test that a fit must pass to count as converged: no run at a distance may have a lower loss.

Slopes cannot tell a minimum from a plateau or a ripple, so it takes none.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from difflow.inverse.descent import NEGLIGIBLE_LOSS, Point
from difflow.inverse.parameters import FEW
from difflow.inverse.problem import Problem, Trial

# In units of the position: across ripples, across a shoulder, and across a plateau.
_NEAR, _FAR, _ACROSS = 0.05, 0.5, (1.25, 2.5, 5.0)
# A loss this many times that of errors of one sigma may be another hollow's.
_POOR = 4.0


class Lower(NamedTuple):
    """A position with a lower loss. If it `is_near`, the slopes missed it, and so the loss is rough."""

    position: np.ndarray
    loss: float
    is_near: bool


def find_lower(
    problem: Problem,
    best: Point,
    origin: np.ndarray,
    run: Callable[[np.ndarray], tuple[Trial, float]],
    tolerance: float,
) -> Lower | None:
    """`run` gives a position's trial, and its loss with the priors' cost."""
    enough, lowest = best.loss - max(tolerance * best.loss, NEGLIGIBLE_LOSS), None
    if enough <= 0:
        return None
    known = {best.free.tobytes(): (best.trial, best.loss)}

    def attempt(move: np.ndarray, is_near: bool = False) -> tuple[np.ndarray, Trial, float]:
        nonlocal lowest
        position = np.clip(best.free + move, *problem._coordinates.box)
        # Bounds cut many moves back to one place.
        if (key := position.tobytes()) not in known:
            known[key] = run(position)
        trial, loss = known[key]
        if loss < (enough if lowest is None else lowest.loss):
            lowest = Lower(position, loss, is_near)
        return position, trial, loss

    if len(best.free) > FEW:
        for move in _moves_of_many(problem, best, origin):
            attempt(move)
        return lowest

    axes = np.eye(len(best.free))
    sides = [(attempt(_NEAR * axis, True), attempt(-_NEAR * axis, True)) for axis in axes]
    # Along a valley no single number can move, so try the step that those wide slopes promise.
    residuals, slopes = problem._least_squares(best.trial)
    rises = [problem._measured(up[1].predicted) - problem._measured(down[1].predicted) for up, down in sides]
    jacobian = np.array(rises) * slopes / np.array([[np.sum(up[0] - down[0])] for up, down in sides])
    if np.isfinite(jacobian).all():
        moving, coordinates = ~best.pinned, problem._coordinates
        matrix = (jacobian @ jacobian.T + coordinates.stiffness(best.free, axes)) * np.outer(moving, moving)
        gradient = (jacobian @ residuals + coordinates.cost_slope(best.free)) * moving
        step = -np.linalg.lstsq(matrix, gradient, 1e-9)[0]
        if -0.5 * gradient @ step > best.loss - enough:
            for share in (1, 0.3):
                attempt(share * step / max(1, np.abs(step).max()), True)
    if lowest is not None:
        return lowest
    is_poor = best.loss > _POOR * 0.5 * len(residuals)
    for axis, pair in zip(axes, sides, strict=True):
        is_flat = not all(side[2] > 2 * best.loss - enough for side in pair)
        for distance in (_FAR, *_ACROSS) if is_flat or is_poor else ():
            for sign in (1, -1):
                attempt(sign * distance * axis)
    return lowest


def _moves_of_many(problem: Problem, best: Point, origin: np.ndarray) -> Iterator[np.ndarray]:
    """Downhill, and on along the way that the fit has come."""
    stretch = problem._coordinates.stretch
    if (downhill := -best.gradient * stretch).any():
        yield from (distance * stretch * downhill / np.sqrt(np.mean(downhill**2)) for distance in (0.1 * _NEAR, _NEAR))
    yield from (share * (best.free - origin) for share in (-0.1, 0.1, _FAR))
