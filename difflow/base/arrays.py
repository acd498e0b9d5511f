"""How numbers enter the package: as differentiable leaves, or as concrete geometry."""

import hashlib
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, cast

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import PyTree

from difflow.base.errors import InputError

Tree = TypeVar("Tree")

_SMALL = 2**17


def float_type() -> np.dtype:
    """float32, or float64 under `jax_enable_x64`."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def is_traced(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def maths_of(array: object) -> ModuleType:
    """For a formula that runs both in NumPy's float64 and under JAX."""
    return jnp if isinstance(array, Array) else np


def is_float(leaf: ArrayLike | DTypeLike | jax.ShapeDtypeStruct) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(leaf), jnp.floating))


def concrete(value: object, name: str, *, finite: bool = True) -> np.ndarray:
    """A float64 copy on the host. Masked entries become NaN."""
    if is_traced(value):
        raise InputError(
            f"{name} must be concrete, but it is traced by jit, grad or vmap. Geometry and times are "
            "not differentiable: give them as Python or NumPy values, made outside the traced function."
        )
    try:
        if value is None or isinstance(value, str | bytes):
            raise TypeError
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        cure = " For one gauge, take its .series(name)." * callable(getattr(value, "series", None))
        raise InputError(f"{name} must be a number or an array of numbers, not {value!r:.80}.{cure}") from None
    if finite:
        require(np.isfinite(array), array, name, "It must be finite.")
    return array


def require(good: np.ndarray, values: np.ndarray, name: str, cure: str) -> None:
    """Raise an error that names the first entry of `values` that is not `good`."""
    if np.all(good):
        return
    bad = np.argwhere(~np.atleast_1d(good))
    place = f" at index {', '.join(map(str, bad[0]))}" if values.ndim else ""
    others = f" (and at {len(bad) - 1} more)" if len(bad) > 1 else ""
    raise InputError(f"{name} is {np.atleast_1d(values)[tuple(bad[0])]:g}{place}{others}. {cure}")


def as_leaf(value: object, name: str) -> Array:
    """A physical number as an array in the working precision, so that it can carry a gradient."""
    if is_traced(value):
        return jnp.asarray(value, dtype=float_type())
    if isinstance(value, Array) and _is_ready(value) and holds(lambda a: maths_of(a).isfinite(a), value):
        return value
    return jnp.asarray(np.asarray(concrete(value, name), float_type()))


def read_number(value: object, name: str, cure: str, least: float = 0.0, most: float = np.inf) -> Array:
    """One differentiable number, which must be within the bounds if it is concrete."""
    leaf = as_leaf(value, name)
    if leaf.ndim or not (is_traced(value) or least <= concrete(value, name) <= most):
        raise InputError(f"{name} is {value!s:.60}, but must be one number: {cure}.")
    return leaf


def read_positive(value: object, name: str, unit: str) -> Array:
    """One differentiable number above zero. `unit` is as "in kg/m³"."""
    return read_number(value, name, f"positive, {unit}", 1e-30)


def read_fixed(value: object, name: str) -> float | None:
    """One positive number that takes no gradient, or None."""
    if value is None:
        return None
    if (number := concrete(value, name)).ndim or number <= 0:
        raise InputError(f"{name} is {value!s:.60}, but must be one positive number.")
    return float(number)


def read_count(value: object, name: str, most: int) -> int:
    number = concrete(value, name)
    if number.ndim or number % 1 or not 1 <= number <= most:
        raise InputError(f"{name} is {value!s:.60}, but must be a whole number from 1 to {most:,}.")
    return int(number)


def holds(condition: Callable[[Array], Array], values: Array) -> bool:
    """Test a concrete array, even inside jit. A large one stays on its devices; a small one is quicker in NumPy."""
    is_small = np.size(values) <= _SMALL and getattr(values, "is_fully_addressable", True)
    with jax.ensure_compile_time_eval():
        return bool(condition(cast(Array, np.asarray(values)) if is_small else values).all())


def _is_ready(value: object) -> bool:
    return isinstance(value, Array) and value.dtype == float_type() and not value.weak_type


class Frozen(eqx.Module):
    """Floats that travel as arguments but are no parameters.

    Held as their bits, so a gradient by a whole model skips them and an optimiser never moves them.
    """

    bits: Array

    @classmethod
    def of(cls, values: np.ndarray) -> "Frozen":
        dtype = float_type()
        return cls(jnp.asarray(np.asarray(values, dtype, order="C").view(f"i{dtype.itemsize}")))

    def thaw(self) -> Array:
        if self.bits.dtype.itemsize != float_type().itemsize:
            raise InputError(
                f"This model was built in float{8 * self.bits.dtype.itemsize} but is run in {float_type()}. "
                "Set jax_enable_x64 before building it."
            )
        return lax.bitcast_convert_type(self.bits, float_type())

    def on_host(self) -> np.ndarray:
        """The floats, in the precision that they were frozen in. They must be concrete."""
        return np.asarray(self.bits).view(f"f{self.bits.dtype.itemsize}")


def frozen(tree: Tree) -> Tree:
    """With its NumPy floats as Frozen. Traced ones stay, and keep their derivatives."""

    def is_number(leaf: object) -> bool:
        return isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"

    with jax.ensure_compile_time_eval():
        return jax.tree.map(lambda leaf: Frozen.of(leaf) if is_number(leaf) else leaf, tree)


def thawed(tree: PyTree) -> PyTree:
    def is_frozen(node: object) -> bool:
        return isinstance(node, Frozen)

    return jax.tree.map(lambda leaf: leaf.thaw() if is_frozen(leaf) else leaf, tree, is_leaf=is_frozen)


def remainder_of(value: object) -> Frozen:
    """What `as_leaf` rounds away: 0.06 mm of a level at 1,500 m in float32. Zero for traced input."""
    if is_traced(value) or _is_ready(value):
        return Frozen(jnp.zeros(jnp.asarray(value).shape, f"i{float_type().itemsize}"))
    exact = np.asarray(value, np.float64)
    return Frozen.of(exact - exact.astype(float_type()))


def digest(*arrays: np.ndarray) -> bytes:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(f"{array.dtype}{array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.digest()


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


class Hashed:
    """A host array that compares by content, so that it can be a static part of a compiled program."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = read_only(np.array(array))
        self._digest = digest(self.array)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hashed) and self._digest == other._digest

    def __repr__(self) -> str:
        return np.array2string(self.array, threshold=6, edgeitems=2, separator=", ")
