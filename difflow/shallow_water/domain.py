"""A mesh as the kernels read it: device arrays in the private order, made once for each mesh."""

import weakref
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from difflow.base.arrays import Frozen, float_type
from difflow.base.errors import InputError, warn
from difflow.core.model import Domain
from difflow.geometry.layout import Layout
from difflow.geometry.mesh import Mesh
from difflow.geometry.polygons import face_ends
from difflow.kernels.inputs import MOST_CELLS, pack_links

_SLIVER_COST = 10


class Rim(NamedTuple):
    """The geometry of one named boundary. `around` and `weights` extrapolate the bed to its faces."""

    cells: Array
    around: Array
    weights: Any
    normal: tuple[Any, Any]
    length: Any
    reach: tuple[Any, Any]


class MeshDomain(Domain):
    """Float arrays are `Frozen` in a model, and thawed for a run."""

    mesh: Mesh = eqx.field(static=True)
    order: Array
    rank: Array
    links: tuple[Array, ...]
    normals: tuple[tuple[Any, Any], ...]
    wall_offsets: tuple[Any, ...]
    centroids: tuple[Any, Any]
    areas: Any
    crowding: Any
    rims: dict[str, Rim]

    @property
    def size(self) -> int:
        return len(self.mesh.areas)

    def publish(self, values: Array) -> Array:
        return _permute(values, self.rank)

    def adopt(self, values: Array) -> Array:
        """The inverse of `publish`."""
        return _permute(values, self.order)

    def sample(self, values: Array, points: np.ndarray) -> Array:
        cells = host_tables(self.mesh).rank[self.mesh.locate(points)].astype(np.int32)
        return values.at[cells].get(mode="promise_in_bounds", unique_indices=len(set(cells)) == len(cells))

    def nearest(self, allowed: Array, points: np.ndarray) -> Array:
        def search(point: Array) -> Array:
            distance = (self.centroids[0] - point[0]) ** 2 + (self.centroids[1] - point[1]) ** 2
            return jnp.argmin(jnp.where(allowed, distance, jnp.inf)).astype(jnp.int32)

        own = self.sample(jnp.arange(self.size, dtype=jnp.int32), points)
        local = jnp.asarray(points - host_tables(self.mesh).origin, float_type())
        return jnp.where(allowed[own] | ~allowed.any(), own, lax.map(search, local))

    def user_number(self, cell: Array) -> Array:
        return self.order[cell]


def _permute(values: Array, index: Array) -> Array:
    return values.at[..., index].get(mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)


class HostTables(NamedTuple):
    """What is kept of a mesh's layout, for as long as the mesh lives."""

    origin: np.ndarray
    rank: np.ndarray
    arrays: dict[str, Any]
    warning: str | None


_tables: weakref.WeakKeyDictionary[Mesh, dict[np.dtype, HostTables]] = weakref.WeakKeyDictionary()


def host_tables(mesh: Mesh) -> HostTables:
    by_precision = _tables.setdefault(mesh, {})
    if float_type() not in by_precision:
        # A model may be built inside jit, and what is cached here must outlive that trace.
        with jax.ensure_compile_time_eval():
            by_precision[float_type()] = _build(mesh)
    return by_precision[float_type()]


def make_domain(mesh: Mesh) -> MeshDomain:
    tables = host_tables(mesh)
    if tables.warning:
        warn(tables.warning)
    return MeshDomain(mesh, **tables.arrays)


def indices(values: np.ndarray) -> Array:
    return jnp.asarray(np.asarray(values, np.int32))


def _build(mesh: Mesh) -> HostTables:
    # The adjoint addresses five slots for each cell with one int32.
    if len(mesh.areas) > MOST_CELLS // 2:
        raise InputError(f"The mesh has {len(mesh.areas):,} cells, over the limit of {MOST_CELLS // 2:,}.")
    layout = Layout(mesh)
    crowding = layout.perimeters / (2 * layout.areas)
    arrays = {
        "order": indices(layout.order),
        "rank": indices(layout.rank),
        "links": tuple(map(indices, pack_links(layout.neighbour, layout.far_side))),
        "normals": tuple(map(_freeze_pair, zip(layout.normal_x[:-1], layout.normal_y[:-1], strict=True))),
        "wall_offsets": tuple(map(Frozen.of, layout.wall_offsets)),
        "centroids": _freeze_pair(layout.centroids.T),
        "areas": Frozen.of(layout.areas),
        "crowding": Frozen.of(np.maximum(crowding, crowding[layout.neighbour].max(axis=0))),
        "rims": {name: _rim(mesh, layout, faces) for name, faces in mesh._faces.items()},
    }
    return HostTables(layout.origin, layout.rank, arrays, _sliver_warning(mesh, crowding[layout.rank]))


def _freeze_pair(pair: Any) -> tuple[Frozen, Frozen]:
    return Frozen.of(pair[0]), Frozen.of(pair[1])


def _rim(mesh: Mesh, layout: Layout, faces: np.ndarray) -> Rim:
    ends = mesh.nodes[face_ends(mesh._corners, faces)] - layout.origin
    cells = layout.rank[faces // mesh._corners.shape[1]]
    along = (ends[:, 1] - ends[:, 0]).T
    length = np.hypot(*along)
    reach = ends.mean(axis=1) - layout.centroids[cells]
    around, weights = layout.slope_weights(cells, reach)
    normal = _freeze_pair((along[1] / length, -along[0] / length))
    return Rim(indices(cells), indices(around), Frozen.of(weights), normal, Frozen.of(length), _freeze_pair(reach.T))


def _sliver_warning(mesh: Mesh, crowding: np.ndarray) -> str | None:
    """A sliver is far worse than all but a few cells; a finely meshed reach is not."""
    few = min(len(crowding) - 1, max(4, len(crowding) // 1000))
    usual = np.partition(crowding, -few - 1)[-few - 1]
    worst = int(np.argmax(crowding))
    if (cost := crowding[worst] / usual) < _SLIVER_COST:
        return None
    return (
        f"The mesh has a sliver: {mesh.describe(worst)}. Wherever it is wet or beside water, the run takes "
        f"about {cost:.0f} times as many steps as it would without it. Merge it with a neighbour."
    )
