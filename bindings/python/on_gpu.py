"""Runs cuBLAS, cuDNN, XLA and NCCL on real GPUs, and compares each result with the CPU's.

An argument names another kind of device, which lets a machine without a GPU exercise this script.
"""

import sys

import numpy as np
import tensorflow as tf
from tensorflow.python.client import device_lib
from tensorflow.python.ops import nccl_ops

v1 = tf.compat.v1 if hasattr(getattr(tf, "compat", None), "v1") else tf
KIND = sys.argv[1] if len(sys.argv) > 1 else "GPU"
RANDOM = np.random.RandomState(0)


def evaluate(build, device, *arrays):
    """Inputs are fed, so that nothing is folded away on the CPU; placement is strict, so that nothing moves there."""
    with tf.Graph().as_default():
        with tf.device(device):
            inputs = [v1.placeholder(tf.float32, array.shape) for array in arrays]
            output = build(*inputs)
        config = v1.ConfigProto(allow_soft_placement=False)
        config.gpu_options.allow_growth = True
        with v1.Session(config=config) as session:
            return session.run(output, dict(zip(inputs, arrays)))


def compare(what, build, reference, *shapes):
    arrays = [RANDOM.rand(*shape).astype("float32") for shape in shapes]
    actual, expected = evaluate(build, f"/{KIND}:0", *arrays), evaluate(reference, "/CPU:0", *arrays)
    # Cards from Ampere on multiply in TensorFloat-32, which has ten bits.
    if not np.allclose(actual, expected, rtol=1e-2):
        sys.exit(f"failed: {what} on the {KIND} differs from the CPU's")
    status = "ok gpu-kernels" if KIND == "GPU" else "ok"
    print(f"{status}: {what} on the {KIND} equals the CPU's")


def convolution(images, filters):
    return tf.nn.conv2d(images, filters, [1, 1, 1, 1], "SAME")


def needs_libdevice(x):
    return tf.exp(tf.sin(x)) + x


def compiled(x):
    if not hasattr(tf, "xla"):
        return tf.contrib.compiler.xla.compile(needs_libdevice, [x])[0]
    return tf.xla.experimental.compile(needs_libdevice, [x])[0]


def all_reduce(x):
    parts = []
    for number in range(2):
        with tf.device(f"/{KIND}:{number}"):
            parts.append(x * (number + 1))
    return nccl_ops.all_sum(parts)


compare("a matmul", tf.matmul, tf.matmul, (64, 32), (32, 16))
compare("a cuDNN convolution", convolution, convolution, (2, 16, 16, 4), (3, 3, 4, 8))
compare("an XLA-compiled function", compiled, needs_libdevice, (64,))
if sum(device.device_type == KIND for device in device_lib.list_local_devices()) > 1:
    compare("an NCCL all-reduce", all_reduce, lambda x: [x * 3, x * 3], (64,))
else:
    print("skipped: an NCCL all-reduce needs two GPUs")
