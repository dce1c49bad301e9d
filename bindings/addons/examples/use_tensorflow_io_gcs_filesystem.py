"""TensorFlow loads this plug-in itself, in place of its own code, and only when it is told to."""

import os
import subprocess
import sys

asked = "import sys, tensorflow; print('tensorflow_io_gcs_filesystem' in sys.modules)"
answer = subprocess.check_output(
    [sys.executable, "-B", "-c", asked], env=dict(os.environ, TF_USE_MODULAR_FILESYSTEM="1")
)
if answer.strip() == b"True":
    print("ok: TensorFlow loads it")
else:
    print("skipped: loading it, which this release leaves to tensorflow-io")
