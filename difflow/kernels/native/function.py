"""A kernel's function: its buffers, the numbers of its programs and threads, and its call from JAX."""

import ctypes
import functools
import hashlib
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
from jax import Array
from jax.extend import core

from difflow.kernels.backend import default_device
from difflow.kernels.native import handlers, machine
from difflow.kernels.native.code import GLOBAL, INDEX, SHARED, Buffer, Code, Value, as_value

# The lanes of a CPU's vectors. It is the same on all, so that sums are taken in one order.
VECTOR = 8
# CUDA gives a kernel 4,096 bytes of arguments.
MOST_BUFFERS = 512
# A CPU's thread is worth waking for about this many operations on single numbers, which take some 20 µs.
_WORK_FOR_A_THREAD = 400_000
# Compute capabilities. Ampere has a maximum that keeps NaN, and Hopper has clusters of blocks.
_VOLTA, _AMPERE, HOPPER = 70, 80, 90


class Launch(NamedTuple):
    """`threads` are those of each program on a GPU. `work` counts operations on single numbers."""

    name: str
    programs: int
    threads: int
    work: int
    shared_bytes: int = 0
    is_cluster: bool = False


class Function:
    """`aliases` give the output that each of some inputs becomes."""

    def __init__(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[jax.ShapeDtypeStruct],
        aliases: Mapping[int, int],
        is_for_gpu: bool,
    ) -> None:
        self.code, self._arrays, self._aliases = Code(is_for_gpu=is_for_gpu), inputs, dict(aliases)
        self._shapes = list(outputs)
        self.inputs = [self._buffer(place, array, place not in aliases) for place, array in enumerate(inputs)]
        self.outputs = [self._buffer(len(inputs) + place, like, False) for place, like in enumerate(outputs)]

    def _buffer(self, place: int, like: Array | jax.ShapeDtypeStruct, is_constant: bool) -> Buffer:
        if self.code.is_for_gpu:
            return Buffer(f"%a{place}", like.dtype, GLOBAL, is_constant)
        steps = f"%p{place} = getelementptr ptr, ptr %fields, i32 {place}", f"%f{place} = load ptr, ptr %p{place}"
        self.code.at_entry(*steps, f"%a{place} = load ptr, ptr %f{place}")
        return Buffer(f"%a{place}", like.dtype, 0, is_constant)

    def scratch(self, like: jax.ShapeDtypeStruct) -> Buffer:
        """One more output, which `call` also returns."""
        self._shapes.append(like)
        return self._buffer(len(self._arrays) + len(self._shapes) - 1, like, False)

    @property
    def program(self) -> Value:
        if not self.code.is_for_gpu:
            return Value("%program", INDEX)
        return self.code.intrinsic("nvvm.read.ptx.sreg.ctaid.x", INDEX)

    @property
    def thread(self) -> Value:
        return self.code.intrinsic("nvvm.read.ptx.sreg.tid.x", INDEX) if self.code.is_for_gpu else as_value(0)

    def wait_for_threads(self, is_cluster: bool) -> None:
        """A barrier for the threads of a GPU's block, or of all the blocks of a cluster."""
        for name in ("barrier.cluster.arrive", "barrier.cluster.wait") if is_cluster else ("barrier0",):
            self.code.declarations[f"declare void @llvm.nvvm.{name}()"] = None
            self.code.do(f"call void @llvm.nvvm.{name}()")

    def call(self, launch: Launch) -> list[Array]:
        count, is_for_gpu = len(self._arrays) + len(self._shapes), self.code.is_for_gpu
        head = _head_on_gpu(launch, count) if is_for_gpu else "define private void @KERNEL(ptr %fields, i32 %program)"
        text = "\n".join([*self.code.declarations, head + " nounwind {", self.code.text, "}"])
        is_optimised = not jax.config.values["jax_disable_most_optimizations"]
        # Named by its content, so that a program from JAX's cache finds the same kernel.
        digest = hashlib.sha256(repr((text, launch, count, is_optimised)).encode()).hexdigest()[:20]
        name = f"{re.sub(r'[^a-zA-Z0-9]', '_', launch.name)}_{digest}"
        with _registering:
            if name not in _registered:
                register = _register_for_gpu if is_for_gpu else _register_for_cpu
                register(name, text.replace("@KERNEL", f"@{name}"), launch, count, is_optimised)
        return list(jax.ffi.ffi_call(name, self._shapes, input_output_aliases=self._aliases)(*self._arrays))


def compiled_alone(primitive: core.Primitive, *options: str) -> Callable[..., list[Array]]:
    """How a primitive that only has a lowering runs outside a trace, even under `jax.disable_jit`."""
    return jax.disable_jit(False)(jax.jit(primitive.bind, static_argnames=options))


def architecture() -> int:
    """The newest of those that kernels are written for which the card has. With no card, the newest of all."""
    card = default_device()
    own = 10 * float(card.compute_capability) if card.platform == "gpu" else HOPPER
    return max(known for known in (_VOLTA, _AMPERE, HOPPER) if known <= own)


_registered: set[str] = set()
# Two threads may compile the same kernel at once, and XLA refuses a second handler.
_registering = threading.Lock()


def _head_on_gpu(launch: Launch, buffers: int) -> str:
    arguments = ", ".join(f"ptr addrspace({GLOBAL}) %a{place}" for place in range(buffers))
    options = f' "nvvm.cluster_dim"="{launch.programs},1,1"' * launch.is_cluster
    # Or the assembler spills registers to leave room for a second block, which a short launch does not have.
    options += ' "nvvm.minctasm"="1"' * (launch.programs == 1 or launch.is_cluster)
    shared = f"@shared = internal addrspace({SHARED}) global [{launch.shared_bytes} x i8] undef, align 16"
    return f'{shared}\ndefine ptx_kernel void @KERNEL({arguments}) "nvvm.maxntid"="{launch.threads}"{options}'


def _register_for_cpu(name: str, text: str, launch: Launch, buffers: int, is_optimised: bool) -> None:
    threads = max(1, min(launch.programs, launch.work // _WORK_FOR_A_THREAD))
    text += handlers.handler(name, buffers, False, f"ptr @{name}", f"i32 {launch.programs}", f"i64 {threads}")
    _register(name, text, "cpu", is_optimised)


def _register_for_gpu(name: str, text: str, launch: Launch, buffers: int, is_optimised: bool) -> None:
    ptx = machine.as_ptx(text, architecture())
    # With no card, it is only being lowered.
    if any(device.platform == "gpu" for device in jax.devices()):
        pointers = [f"ptr {handlers.pointer_to(address)}" for address in _loaded_by_driver(ptx, name)]
        text = handlers.handler(name, buffers, True, *pointers, f"i32 {launch.programs}", f"i32 {launch.threads}")
        _register(name, text, "CUDA", is_optimised)


def _register(name: str, text: str, platform: str, is_optimised: bool) -> None:
    handler = ctypes.c_void_p(machine.loaded(text, f"run_{name}", is_optimised))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform=platform)
    _registered.add(name)


def _loaded_by_driver(ptx: str, name: str) -> tuple[int, int]:
    """The address of the driver's function that launches kernels, and its handle for this one on any card."""
    driver, library, kernel = _driver(), ctypes.c_void_p(), ctypes.c_void_p()
    status = driver.cuLibraryLoadData(ctypes.byref(library), ptx.encode(), None, None, 0, None, None, 0)
    if status := status or driver.cuLibraryGetKernel(ctypes.byref(kernel), library, name.encode()):
        raise RuntimeError(f'CUDA refused the kernel {name}, with error {status}. Use backend="xla".')
    return ctypes.cast(driver.cuLaunchKernel, ctypes.c_void_p).value or 0, kernel.value or 0


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
