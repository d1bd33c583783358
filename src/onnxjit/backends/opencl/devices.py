"""Choosing among the OpenCL devices."""

import functools
from collections.abc import Mapping

import pyopencl as cl

from onnxjit.backends.opencl.driver import Driver
from onnxjit.backends.opencl.limits import LEAST_GROUP
from onnxjit.errors import InvalidArgument
from onnxjit.runtime.gpu.driver import Unavailable

# In order of preference.
_TYPES = {"gpu": cl.device_type.GPU, "accelerator": cl.device_type.ACCELERATOR, "cpu": cl.device_type.CPU}


def _type_of(device: cl.Device) -> str | None:
    return next((name for name, bit in _TYPES.items() if device.type & bit), None)


def _is_usable(device: cl.Device) -> bool:
    """The embedded profile may lack 64-bit integers."""
    is_complete = device.profile == "FULL_PROFILE" and device.compiler_available and device.endian_little
    return bool(is_complete and device.available and _type_of(device) and device.max_work_group_size >= LEAST_GROUP)


@functools.cache
def _devices() -> list[cl.Device]:
    """A device's place in this list is its `device_id`."""
    try:
        found = [device for platform in cl.get_platforms() for device in platform.get_devices() if _is_usable(device)]
    except cl.Error as error:
        raise Unavailable(f"no OpenCL driver answers ({error})") from None
    return sorted(found, key=lambda device: [*_TYPES].index(str(_type_of(device))))


@functools.cache
def _driver(number: int) -> Driver:
    """One context for each device, so that all sessions can share its tensors."""
    try:
        return Driver(_devices()[number], number)
    except cl.Error as error:
        raise Unavailable(f"the OpenCL device cannot be opened ({error})") from None


def chosen(options: Mapping[str, str]) -> Driver:
    """The first device that fits all of `device_id`, `device_type` and `device_name`."""
    kind, part = options.get("device_type", "").lower(), options.get("device_name", "").lower()
    if kind and kind not in _TYPES:
        raise InvalidArgument(f"the provider option device_type must be one of {[*_TYPES]}, got {kind!r}")
    for number, device in enumerate(_devices()):
        is_named = part in f"{device.platform.name} {device.name}".lower()
        if is_named and kind in ("", _type_of(device)) and int(options.get("device_id", number)) == number:
            return _driver(number)
    listing = [f"{number}: {device.name} ({_type_of(device)})" for number, device in enumerate(_devices())]
    raise Unavailable(f"no OpenCL device fits {dict(options)}; the devices are {listing}")
