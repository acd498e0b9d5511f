"""A micro-CT scan of Berea sandstone from Imperial College London, as used by Mosser, Dubrule and Blunt (2017)."""

import io
import zipfile

import numpy as np
from PIL import Image, ImageSequence

from difflow.datasets.download import Remote, fetch

SCAN = Remote(
    "berea/berea.zip",
    "5728a6e8f2aee9bba5b3e732eec8c08f32642f841b3cf08da69d8972d0d334c9",
    "https://raw.githubusercontent.com/LukasMosser/PorousMediaGan/14775b026b59f04d8bd235cb55a68142c519639e"
    "/data/berea/original/raw/berea.zip",
)


def berea() -> np.ndarray:
    """A micro-CT scan of Berea sandstone (Mosser, Dubrule and Blunt, 2017).

    Returns:
        400³ voxels, True in the solid. The axes are the scan's own (page, row, column), unlike `read_images`.
    """
    with zipfile.ZipFile(fetch(SCAN)) as archive, Image.open(io.BytesIO(archive.read("berea.tif"))) as scan:
        # Pores are stored as 0, which this TIFF declares to be white, so Pillow gives 0 in the solid.
        return np.stack([np.asarray(page) == 0 for page in ImageSequence.Iterator(scan)])
