"""Fits Merewether's two Manning values to its five marks, which turn out to say too little."""

import argparse
import tempfile
from pathlib import Path

import difflow as dfl
from difflow import inverse
from experiments.merewether import set_up


def calibrate(folder, cell_size):
    case = dfl.read_case(set_up(folder, cell_size))
    unknowns = {"n": inverse.Unknown(lambda m: m.manning.values, bounds=(0.005, 0.2))}
    problem = inverse.Problem(case.model, until=case.until, unknowns=unknowns, data=case.data)
    return inverse.fit(problem, "levenberg-marquardt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cell-sizes", type=float, nargs="+", default=[4.0], help="in metres")
    for size in parser.parse_args().cell_sizes:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"\nCells of {size:g} m\n{calibrate(Path(scratch), size)}", flush=True)
