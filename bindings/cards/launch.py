"""Launches TensorFlow's own kernel for `abs` through the driver API, from each module that is given, on a real GPU.

It needs only NumPy and the driver, so it also runs on a machine without TensorFlow.
"""

import ctypes
import sys
from pathlib import Path

import numpy as np

KERNEL = b"Abs_GPU_DT_FLOAT_DT_FLOAT_kernel"
THREADS = 256
driver = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    status = getattr(driver, name)(*arguments)
    if status:
        sys.exit(f"failed: {name} gives error {status}")


def made(name, *arguments):
    result = ctypes.c_uint64()
    call(name, ctypes.byref(result), *arguments)
    return result


def absolute(module, values):
    function = made("cuModuleGetFunction", made("cuModuleLoadData", module), KERNEL)
    size = ctypes.c_size_t(values.nbytes)
    source, target = made("cuMemAlloc_v2", size), made("cuMemAlloc_v2", size)
    for address in (source, target):
        call("cuMemcpyHtoD_v2", address, values.ctypes, size)
    # It takes a count, and for each array two pointers, an offset, a length and a stride.
    arrays = (each for address in (source, target) for each in (address.value, address.value, 0, len(values), 1))
    parameters = [ctypes.c_uint64(each) for each in (len(values), *arrays)]
    pointers = (ctypes.c_void_p * len(parameters))(*map(ctypes.addressof, parameters))
    call("cuLaunchKernel", function, 1, 1, 1, THREADS, 1, 1, 0, None, pointers, None)
    call("cuCtxSynchronize")
    result = np.empty_like(values)
    call("cuMemcpyDtoH_v2", result.ctypes, target, size)
    return result


call("cuInit", 0)
call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", ctypes.c_int(made("cuDeviceGet", 0).value)))
values = np.random.RandomState(0).uniform(-9, 9, THREADS).astype("float32")
for path in map(Path, sys.argv[1:]):
    if not np.array_equal(absolute(path.read_bytes(), values), np.abs(values)):
        sys.exit(f"failed: the {path.stem} kernel does not give NumPy's result")
    print(f"ok: through the driver API, the {path.stem} kernel gives NumPy's result")
