"""Populations kept in 16 bits between steps. All arithmetic stays in the working precision.

They are differences from rest, and under 2 in size, so scaled up they fill the range of a half float
(Lehmann and others, 2022).
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from difflow.base.arrays import float_type, is_float
from difflow.base.errors import InputError, unknown_name
from difflow.kernels.inputs import Arrivals

STORAGES = ("full", "float16")
_SCALE = 2.0**15


def read_storage(storage: Any) -> str:
    if not isinstance(storage, str) or storage not in STORAGES:
        raise unknown_name("Storage", storage, "difflow", STORAGES)
    return storage


def packed(populations: Array) -> Array:
    return (_SCALE * populations).astype(jnp.float16)


def refusing_gradients(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: _constant(leaf) if is_float(leaf) else leaf, tree)


_constant = jax.custom_jvp(lambda value: value)


@_constant.defjvp
def _refuse(*_: Any) -> Any:
    raise InputError(
        'storage="float16" has no gradient: its derivatives would be kept in 16 bits too. Leave storage out.'
    )


def unpacked(populations: Array) -> Array:
    return populations.astype(float_type()) * (1 / _SCALE) if populations.dtype == jnp.float16 else populations


@dataclass(frozen=True)
class Packed:
    """An update of packed populations."""

    update: Any

    def __call__(self, arrivals: Arrivals, *arguments: Any) -> Any:
        populations, *rest = self.update(arrivals._replace(values=tuple(map(unpacked, arrivals.values))), *arguments)
        return tuple(map(packed, populations)), *rest
