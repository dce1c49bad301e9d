"""Has TensorFlow open its CUDA libraries and list the GPU. Under the simulated driver, that proves loading only."""

import ctypes
import os
import subprocess
import sys

import tensorflow as tf


def lists_gpu():
    experimental = getattr(getattr(tf, "config", None), "experimental", None)
    if hasattr(experimental, "list_physical_devices"):
        return bool(experimental.list_physical_devices("GPU"))
    # Older releases list devices only by setting them up, which a simulated driver cannot finish. Before that,
    # they log those that they accept.
    code = "import tensorflow as tf; tf.Session()"
    log = subprocess.run([sys.executable, "-c", code], stderr=subprocess.PIPE).stderr
    sys.stderr.buffer.write(log)
    return b"Adding visible gpu devices: 0" in log or b"Creating TensorFlow device" in log


listed = lists_gpu()
core = next(module for name, module in sys.modules.items() if name.endswith("_pywrap_tensorflow_internal"))
if ctypes.CDLL(os.environ["GPU_PROBE"]).tf_probe_gpu(core.__file__.encode()):
    sys.exit(1)
if not listed:
    sys.exit("failed: TensorFlow lists no GPU")
print("ok: lists GPU:0 ({} driver)".format(os.environ["GPU"]))
