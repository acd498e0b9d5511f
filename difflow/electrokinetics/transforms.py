"""Solves (-∇² + shift) x = b exactly in a box, with the five- or seven-point Laplacian and cells of unit size."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Up to these lengths an axis is transformed by a matrix product, and beyond them by a Fourier transform.
_DENSE_WALLED, _DENSE_PERIODIC = 512, 32


@dataclass(frozen=True)
class Box:
    """`ends` says whether x is held at zero at the low and the high side of each axis. It is None if periodic."""

    cells: tuple[int, ...]
    ends: tuple[tuple[bool, bool] | None, ...]

    @property
    def floats(self) -> bool:
        return not any(ends and any(ends) for ends in self.ends)

    def solve(self, values: Array) -> Array:
        """With no shift. If the box floats, the means of b and of x are left out."""
        # Being symmetric it is its own adjoint, which is cheaper than the transposed transforms.
        return lax.custom_linear_solve(
            lambda x: self._filtered(x, lambda curvature: curvature),
            values,
            lambda _, b: self.inverse(b, 0.0),
            symmetric=True,
        )

    def inverse(self, values: Array, shift: Any) -> Array:
        def gain(curvature: Array) -> Array:
            stiffness = curvature + shift
            return jnp.where(stiffness > 0, 1 / jnp.where(stiffness > 0, stiffness, 1), 0)

        return self._filtered(values, gain)

    def _filtered(self, values: Array, gain: Any) -> Array:
        """Each mode times `gain` of its eigenvalue."""
        axes, dtype = range(len(self.cells)), values.dtype
        long = [a for a in axes if self.cells[a] > (_DENSE_PERIODIC if self.ends[a] is None else _DENSE_WALLED)]
        bases = {axis: _modes(self.cells[axis], self.ends[axis]) for axis in axes if axis not in long}
        for axis, (modes, _) in bases.items():
            values = _times(modes.astype(dtype), values, axis)
        for axis in long:
            values = _mirrored(values, self.ends[axis], axis)
        lengths = [values.shape[axis] for axis in long]
        values = jnp.fft.rfftn(values, axes=long) if long else values

        curvature = jnp.zeros(values.ndim * (1,), dtype)
        for axis, count in enumerate(values.shape):
            angles = bases[axis][1] if axis in bases else 2 * np.pi * np.arange(count) / lengths[long.index(axis)]
            others = tuple(other for other in axes if other != axis)
            curvature = curvature + np.expand_dims(4 * np.sin(angles / 2) ** 2, others).astype(dtype)
        values = values * gain(curvature).astype(values.dtype)

        values = jnp.fft.irfftn(values, lengths, axes=long) if long else values
        values = values[tuple(slice(count) for count in self.cells)]
        for axis, (modes, _) in reversed(bases.items()):
            values = _times(modes.T.astype(dtype), values, axis)
        return values


def _modes(count: int, ends: tuple[bool, bool] | None) -> tuple[np.ndarray, np.ndarray]:
    """An axis's eigenvectors as rows, and the angle by which each turns in a cell."""
    numbers = np.arange(count)
    if ends is None:
        angles = 2 * np.pi * numbers / count
        modes = np.cos(np.outer(angles, numbers) - np.pi / 4)
    else:
        angles = np.pi * (numbers + sum(ends) / 2) / count
        modes = (np.sin if ends[0] else np.cos)(np.outer(angles, numbers + 0.5))
    return modes / np.linalg.norm(modes, axis=1, keepdims=True), angles


def _mirrored(values: Array, ends: tuple[bool, bool] | None, axis: int) -> Array:
    """One period of the images that meet the conditions at both ends."""
    if ends is None:
        return values
    values = jnp.concatenate([values, (-1 if ends[1] else 1) * jnp.flip(values, axis)], axis)
    return values if ends[0] == ends[1] else jnp.concatenate([values, -values], axis)


def _times(matrix: np.ndarray, values: Array, axis: int) -> Array:
    old = "xyz"[: values.ndim]
    return jnp.einsum(f"k{old[axis]},{old}->{old.replace(old[axis], 'k')}", matrix, values, precision="highest")
