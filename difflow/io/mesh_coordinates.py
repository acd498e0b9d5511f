"""Brings a mesh file's coordinates into metres."""

from typing import Any, NamedTuple

import numpy as np

from difflow.base.errors import InputError, point_text, unknown_name, warn
from difflow.base.extras import optional
from difflow.io.mesh_parts import MeshParts, check_bed
from difflow.io.units import MAP_LENGTHS, plain

_MOST_STRETCH = 0.02


class Placed(NamedTuple):
    nodes: np.ndarray
    bed_scale: float
    crs: str | None


def length_scale(unit: str | None, option: str) -> float | None:
    if unit is not None and plain(str(unit)) not in MAP_LENGTHS:
        raise unknown_name("Unit", unit, f"what {option} takes", MAP_LENGTHS)
    return None if unit is None else MAP_LENGTHS[plain(unit)]


def place(parts: MeshParts, crs: Any, to_crs: Any, unit: float | None, bed_unit: float | None) -> Placed:
    """What the caller says of the file overrides what it says of itself."""
    source = None if crs is None and parts.crs is None else _read_crs(parts.crs if crs is None else crs)
    is_geographic = source is not None and source.is_geographic
    if source is None:
        scale = unit or parts.unit or 1.0
    else:
        scale = 1.0 if is_geographic else source.axis_info[0].unit_conversion_factor
        if unit is not None and (is_geographic or not np.isclose(unit, scale, rtol=1e-5)):
            raise InputError(f"unit contradicts the crs, which is in {source.axis_info[0].unit_name}. Leave it out.")
    heights = [axis.unit_conversion_factor for axis in source.axis_info if axis.direction == "up"] if source else []
    bed_scale = bed_unit or parts.bed_unit or (heights[0] if heights else scale)
    check_bed(parts, bed_scale)
    if not is_geographic and unit is None and parts.unit is None and _seems_degrees(parts):
        raise InputError(
            f"its coordinates, {_span(parts.nodes)}, look like degrees. Say what they are in with crs=, such as "
            '"EPSG:4326", and it is projected to its UTM zone or to to_crs=. If they are metres, pass unit="m".'
        )
    if source is None:
        if to_crs is not None:
            raise InputError("to_crs needs to know what the coordinates are in now, and the file does not. Pass crs=.")
        return Placed(parts.nodes * scale, bed_scale, None)
    if is_geographic and not _fits_degrees(parts.nodes):
        raise InputError(
            f'its coordinates, {_span(parts.nodes)}, are not longitudes and latitudes, as "{source.name}" needs. '
            "Pass the right crs=."
        )
    if to_crs is None and not is_geographic:
        target = source if scale == 1 else _in_metres(source)
        nodes = parts.nodes * scale
    else:
        target = _utm_zone(parts.nodes) if to_crs is None else _read_crs(to_crs)
        if not target.is_projected or target.axis_info[0].unit_conversion_factor != 1:
            raise InputError(f'to_crs is "{target.name}", which is not a projection in metres. Choose one that is.')
        nodes = _project(parts.nodes, source, target)
    _doubt_stretch(nodes, target)
    code = target.to_authority(min_confidence=100)
    return Placed(nodes, bed_scale, ":".join(code) if code else target.to_wkt())


def _read_crs(crs: Any) -> Any:
    pyproj = optional("pyproj", "geo")
    try:
        return pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        raise InputError(f'{crs!r:.80} is not a coordinate system. Give one such as crs="EPSG:32756".') from None


def _span(nodes: np.ndarray) -> str:
    return f"from {point_text(nodes.min(axis=0))} to {point_text(nodes.max(axis=0))}"


def _fits_degrees(nodes: np.ndarray) -> bool:
    return bool((np.abs(nodes).max(axis=0) <= (360, 90)).all())


def _seems_degrees(parts: MeshParts) -> bool:
    """A flume lies near its origin, and is longer than its bed is high. A mesh in degrees is seldom either."""
    low, high = parts.nodes.min(axis=0), parts.nodes.max(axis=0)
    size, offset = (high - low).max(), np.abs(np.clip(0, low, high))
    if not _fits_degrees(parts.nodes) or (offset.max() <= 1 and size < 90):
        return False
    bed = parts.used_bed()
    relief = np.ptp(bed) if bed.size else 0
    return bool(relief > 2 * size if relief else offset[1] > max(5, 2 * size))


def _utm_zone(nodes: np.ndarray) -> Any:
    # A mean of directions, which holds across the date line.
    longitude = np.degrees(np.angle(np.exp(1j * np.radians(nodes[:, 0])).mean()))
    zone = int((longitude + 180) // 6) % 60 + 1
    return _read_crs((32600 if nodes[:, 1].mean() >= 0 else 32700) + zone)


def _in_metres(crs: Any) -> Any:
    """The same projection with its axes in metres."""
    plan = crs.to_2d()
    description = (plan.source_crs if plan.is_bound else plan).to_json_dict()
    for key in ("id", "ids"):
        description.pop(key, None)
    description["name"] += " in metres"
    for axis in description["coordinate_system"]["axis"]:
        axis["unit"] = "metre"
    return _read_crs(description)


def _project(nodes: np.ndarray, source: Any, target: Any) -> np.ndarray:
    pyproj = optional("pyproj", "geo")
    try:
        moved = np.column_stack(pyproj.Transformer.from_crs(source, target, always_xy=True).transform(*nodes.T))
    except pyproj.exceptions.ProjError:
        raise InputError(f'"{source.name}" cannot be turned into "{target.name}". Check crs= and to_crs=.') from None
    if (lost := ~np.isfinite(moved).all(axis=1)).any():
        raise InputError(
            f'{lost.sum():,} nodes, the first at {point_text(nodes[lost][0])}, lie beyond "{target.name}". '
            "Pass a to_crs= that covers the mesh."
        )
    return moved


def _doubt_stretch(nodes: np.ndarray, crs: Any) -> None:
    """Web Mercator, or one UTM zone for a whole sea, has metres that are not those of the ground."""
    if not crs.is_projected:
        return
    pyproj = optional("pyproj", "geo")
    x, y = nodes[np.concatenate([nodes.argmin(axis=0), nodes.argmax(axis=0)])].T
    to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform
    ground = [pyproj.Geod(ellps="WGS84").inv(*to_degrees(x, y), *to_degrees(*to))[2] for to in ((x + 1, y), (x, y + 1))]
    stretch = np.abs(np.array(ground) - 1).max()
    if stretch > _MOST_STRETCH:
        warn(
            f'In "{crs.name}" a metre of the mesh differs from one on the ground by up to {stretch:.0%}. '
            "Pass a to_crs= that suits the place."
        )
