"""Opens a mesh file, whatever its name, by what it holds."""

from pathlib import Path

from difflow.base.errors import InputError
from difflow.base.files import PathLike, read_bytes
from difflow.geometry.mesh import Mesh
from difflow.io.gmsh import is_gmsh, read_gmsh
from difflow.io.selafin import is_selafin, read_selafin

_HEAD_BYTES = 4096
_LARGEST_TEXT = 2**33


def read_mesh(path: PathLike) -> Mesh:
    """Read a Gmsh (2.2 or 4.1) or Selafin mesh, with its bed, regions and boundaries where it has them.

    To name boundaries or regions that the file does not, use `mesh.replace(...)`.
    """
    path = Path(path)
    head = read_bytes(path, most=_HEAD_BYTES)
    if not is_selafin(head) and not is_gmsh(head):
        raise InputError(
            f"{path} is neither a Gmsh nor a Selafin mesh: it begins with {head[:24]!r}. Export it as one of "
            "those, or build difflow.Mesh(nodes, cells) yourself."
        )
    try:
        return read_selafin(path) if is_selafin(head) else read_gmsh(read_bytes(path, limit=_LARGEST_TEXT))
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
