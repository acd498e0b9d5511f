"""Runs an untraced simulation a chunk at a time, with a progress bar and room for Ctrl-C between."""

import contextlib
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax import Array

from difflow.core.loop import run_blocks
from difflow.core.recording import Rows
from difflow.core.stepping import Carry, Course

_CHUNK_SECONDS = 0.25
_FIRST_CHUNK_BLOCKS = 16
_QUIET_SECONDS = 2.0


@functools.partial(jax.jit, donate_argnums=2)
def _chunk(course: Course, carry: Carry, rows: Rows, blocks: Array) -> tuple[Carry, Rows, Array]:
    carry, rows, _ = run_blocks(course, carry, rows, blocks)
    return carry, rows, course.is_running(carry)


def run_in_chunks(
    course: Course, carry: Carry, rows: Rows, start: float, until: float, progress: bool | None
) -> tuple[Carry, Rows, bool]:
    """Also says whether the user interrupted. Chunks are whole blocks, so their length changes nothing."""
    blocks, running = _FIRST_CHUNK_BLOCKS, True
    with _deferred_interrupt() as interrupted, _bar(until - start, progress) as show:
        while running and not interrupted.is_set():
            began = time.perf_counter()
            carry, rows, flag = _chunk(course, carry, rows, np.int32(blocks))
            running = bool(flag)
            growth = _CHUNK_SECONDS / (time.perf_counter() - began)
            blocks = int(np.clip(blocks * min(growth, 16), 1, 2**20))
            show(lambda carry=carry: float(carry.time.exact()) - start)
    return carry, rows, interrupted.is_set()


def wants_bar(progress: bool | None) -> bool:
    """By default only where a person is watching: a terminal or a notebook."""
    if progress is not None:
        return bool(progress)
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def _bar(span: float, progress: bool | None) -> Iterator[Callable[[Callable[[], float]], object]]:
    if not wants_bar(progress):
        yield lambda _: None
        return
    from tqdm import tqdm

    layout = "{percentage:3.0f}%|{bar}| {n:.6g} of {total:.6g} s simulated [{elapsed}<{remaining}]"
    delay = 0 if progress else _QUIET_SECONDS
    with tqdm(total=span or 1, bar_format=layout, delay=delay, leave=bool(progress)) as bar:
        yield lambda done: bar.update(min(done(), span) - bar.n)


@contextlib.contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Hold the first Ctrl-C until the chunk ends: in mid-chunk the records belong to the device."""
    interrupted = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return

    def defer(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
