"""Writes a case's results into its folder."""

import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np

from difflow.base.errors import InputError
from difflow.base.extras import optional
from difflow.base.files import atomic_path
from difflow.cases.case import Case
from difflow.cases.outputs import HELD, STREAM_FILE, STREAMED
from difflow.core.run import Run
from difflow.io.gauge_csv import write_gauges
from difflow.io.geotiff import _window, write_geotiff
from difflow.io.vtk import write_vtk


def check_writers(case: Case) -> None:
    """So that what cannot be written is known before the run."""
    output = case._output
    if output.maps:
        try:
            optional("rasterio", "geo")
        except ImportError as error:
            raise ImportError(f"{case.path} writes maps, unless its [output] has maps = []. {error}") from None
        _window(case.model.mesh, output.cell_size, case.model._terrain())
    if "ugrid" in output.formats:
        optional("netCDF4", "geo")
    if "mp4" in output.formats and not shutil.which("ffmpeg"):
        raise InputError(f'{case.path} asks for an mp4, which needs ffmpeg. Install it, or ask for "gif".')
    if output.folder.is_file():
        raise InputError(f"{output.folder} is a file, but results need a folder. Choose another with --output.")


def write_results(case: Case, run: Run) -> list[Path]:
    from difflow import plot

    output, folder = case._output, case._output.folder
    files = [folder / STREAM_FILE] if STREAMED in case.record else []
    for field, unit in case.model.field_units.items():
        if (name := f"gauges_{field}") in run.records:
            files.append(write_gauges(folder / f"{_safe(name)}.csv", run, name, output.gauges, unit=unit))
    if names := [f"flow_rate_{name}" for name in output.flow_rates]:
        joined = dataclasses.replace(run, records={names[0]: np.stack([run.records[name] for name in names], axis=1)})
        files.append(write_gauges(folder / "flow_rates.csv", joined, names[0], output.flow_rates, unit="m3/s"))
    files += [
        write_geotiff(folder / f"{_safe(name)}.tif", run, name, cell_size=output.cell_size) for name in output.maps
    ]
    if "vtk" in output.formats:
        files.append(write_vtk(folder / "snapshots", run, HELD))
    if "peak_depth" in output.maps:
        axes = plot.flood(run, "peak_depth", label="peak depth (m)")
        with atomic_path(folder / "peak_depth.png") as scratch:
            axes.figure.savefig(scratch, dpi=150)  # pyright: ignore[reportAttributeAccessIssue]
        files.append(folder / "peak_depth.png")
    for ending in (ending for ending in output.formats if ending in ("gif", "mp4")):
        film = plot.animation(folder / STREAM_FILE) if STREAMED in case.record else plot.animation(run, record=HELD)
        film.save(folder / f"snapshots.{ending}")
        files.append(folder / f"snapshots.{ending}")
    return files


def write_text(path: Path, text: str) -> Path:
    with atomic_path(path) as scratch:
        scratch.write_text(f"{text}\n", encoding="utf-8")
    return path


def list_files(folder: Path, files: list[Path]) -> None:
    print(f"\nWrote into {folder}:", *(file.name for file in files), sep="\n  ")


def _safe(name: str) -> str:
    """A solute's name is the user's, and may not suit a file."""
    return re.sub(r"[^\w+-]", lambda match: f"%{ord(match[0]):02X}", name)
