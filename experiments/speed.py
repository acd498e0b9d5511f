"""Measures shallow water and lattice Boltzmann beside their peers, and writes the tables of docs/performance.md.

On a GPU it takes three minutes with 16 cores, and needs geoswe, lbmpy and cupy. With --cpu it takes ten minutes on
two cores, and needs anuga, xlb and lbmpy.
"""

import argparse
import json
import os
import platform
from importlib import metadata
from pathlib import Path

import jax
import lattice_on_gpu
import speed_on_cpu
import speed_tables
import water_on_gpu
from timing import copy_bandwidth, in_turn, take_card

PACKAGES = ("jax", "geoswe", "lbmpy", "anuga", "xlb")


def machine():
    take_card()
    device = jax.devices()[0]
    found = {item.name.lower(): item.version for item in metadata.distributions() if item.name.lower() in PACKAGES}
    if device.platform == "gpu":
        return {"machine": found | {"device": device.device_kind, "bytes a second": copy_bandwidth()}}
    described = Path("/proc/cpuinfo").read_text().split("model name")[1:2] or [f": {platform.processor()}"]
    name = described[0].splitlines()[0].partition(":")[2].strip()
    return {"machine": found | {"device": name, "cores": len(os.sched_getaffinity(0))}}


def run_job(name, *arguments):
    modules = (speed_on_cpu, water_on_gpu, lattice_on_gpu)
    job = next((getattr(module, name) for module in modules if hasattr(module, name)), machine)
    return job(*arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="measure the CPU, and not the GPU")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="run the jobs with one of these, and write nothing")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        print(json.dumps(run_job(*given.job.split())))
        raise SystemExit
    os.environ["JAX_PLATFORMS"] = "cpu" if given.cpu else "cuda,cpu"
    batches = [[job] for job in speed_on_cpu.JOBS] if given.cpu else [water_on_gpu.JOBS, lattice_on_gpu.JOBS]
    reports = {}
    for jobs in [["machine", *batches[0]], *batches[1:]]:
        reports |= in_turn(__file__, [job for job in jobs if any(word in job for word in given.only or [""])])
    if failed := [job for job, report in reports.items() if not report]:
        raise SystemExit(f"Nothing is written, since these failed: {', '.join(failed)}.")
    if not given.only:
        speed_tables.write("cpu" if given.cpu else "gpu", {k: v for part in reports.values() for k, v in part.items()})
