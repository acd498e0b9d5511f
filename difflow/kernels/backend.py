"""Which back end runs the kernels."""

from dataclasses import dataclass

import jax

from difflow.base.errors import InputError, unknown_name

_OLDEST_TRITON_GPU = 8.0


@dataclass(frozen=True)
class Backend:
    """`name` is "xla", "pallas" or "interpret"; `derivative` is "reverse" or "forward"."""

    name: str
    derivative: str = "reverse"


def default_device() -> jax.Device:  # pyright: ignore[reportInvalidTypeForm]
    chosen = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def choose_backend(name: str, derivative: str, prefers_kernels: bool = True) -> Backend:
    names = ("auto", "xla", "pallas", "interpret")
    if name not in names:
        raise unknown_name("Back end", name, "difflow", names)
    if derivative not in ("reverse", "forward"):
        raise InputError(f'derivative must be "reverse" or "forward", not {derivative!r}.')
    obstacle = _obstacle_to_pallas()
    if name == "pallas" and obstacle:
        raise InputError(
            f'backend="pallas" needs an NVIDIA GPU of compute capability {_OLDEST_TRITON_GPU} or more, but '
            f'{obstacle}. Use backend="xla", or "interpret" to run the same kernels slowly on a CPU.'
        )
    if name == "auto":
        name = "xla" if obstacle or not prefers_kernels else "pallas"
    return Backend(name, derivative)


def _obstacle_to_pallas() -> str | None:
    device = default_device()
    if device.platform != "gpu" or "cuda" not in device.client.platform_version.lower():
        return f'JAX runs on "{device.device_kind}" (for an NVIDIA GPU, install the "cuda" extra)'
    if float(device.compute_capability) < _OLDEST_TRITON_GPU:
        return f"the {device.device_kind} has {device.compute_capability}"
    return None
