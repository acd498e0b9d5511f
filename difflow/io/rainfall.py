"""Depths of rain, as gauges record them, turned into rates."""

import re

import numpy as np

from difflow.base.errors import InputError
from difflow.base.times import DURATIONS

_RUNNING = re.compile(r"(?i)(?<![a-z])(ac)?cum|running|kumul|summenlinie")


def spells(
    name: str, times: np.ndarray, depths: np.ndarray, cumulative: bool | None, dry_gaps: bool, is_from_start: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The times between spells, and the rate in each. A depth is dated by its end, unless `is_from_start`."""
    is_gap = np.isnan(depths)
    if (~is_gap).sum() < 2:
        raise InputError(f'"{name}" needs two or more depths, to show how long each took to fall.')
    if (depths < 0).any():
        raise InputError(
            f'"{name}" is negative at t = {times[depths < 0][0]:g} s. If that marks a gap, pass gaps=[...].'
        )
    if _is_cumulative(name, depths[~is_gap]) if cumulative is None else cumulative:
        times, depths = times[~is_gap], depths[~is_gap]
        # A total that falls by half was reset. A smaller fall is a weighing gauge's noise.
        runs = np.split(depths, np.flatnonzero(depths[1:] < depths[:-1] / 2) + 1)
        fallen = np.concatenate([np.diff(np.maximum.accumulate(run), prepend=0) for run in runs])
        return times, fallen[1:] / np.diff(times)
    if is_gap.any() and not dry_gaps:
        raise InputError(
            f'"{name}" has {is_gap.sum()} gaps, the first at t = {times[is_gap][0]:g} s, so its rain there is unknown. '
            "Fill them in, or pass dry_gaps=True to count them as no rain."
        )
    steps = np.diff(times)
    last = DURATIONS["day"] if steps.min() == DURATIONS["day"] else steps[-1]
    edges = np.append(times, times[-1] + last) if is_from_start else np.insert(times, 0, times[0] - steps[0])
    return edges, np.nan_to_num(depths) / np.diff(edges)


def _is_cumulative(name: str, depths: np.ndarray) -> bool:
    changes, is_named = np.diff(depths), _RUNNING.search(name) is not None
    if is_named and (changes >= 0).all():
        return True
    # A running total falls only when it is reset or by its noise, and rests between showers.
    is_noise, is_reset = -changes < 0.02 * depths[:-1], depths[1:] < 0.2 * depths[:-1]
    rests = ((changes == 0) & (depths[1:] > depths[depths > 0].min(initial=np.inf))).any()
    if is_named or ((changes > 0).any() and (is_noise | (changes >= 0) | (is_reset & rests)).all()):
        raise InputError(
            f'"{name}" may be a running total of rain, or the depth in each interval. '
            "Pass cumulative=True for the first, or cumulative=False."
        )
    return False
