#!/bin/bash
set -euo pipefail
mkdir -p "$1" wheel/tensorflow/python/platform wheel/tensorflow-2.14.1.dist-info
cp -L "${2:-bazel-bin}"/tensorflow/{libtensorflow_cc.so.2,libtensorflow_framework.so.2,generated.txt} wheel/tensorflow
cp -L "${2:-bazel-bin}"/tensorflow/_pywrap_tensorflow_internal.so wheel/tensorflow/python
cd wheel
echo "import ctypes; core = ctypes.CDLL(__path__[0] + '/libtensorflow_cc.so.2')" > tensorflow/__init__.py
echo "build_info = {'is_cuda_build': False, 'cpu_compiler': '$CC'}" > tensorflow/python/platform/build_info.py
printf 'Metadata-Version: 2.1\nName: tensorflow\nVersion: 2.14.1\n\n' > tensorflow-2.14.1.dist-info/METADATA
python=$(python -c 'import sys; print("cp%d%d" % sys.version_info[:2])')
zip -qr "$1/tensorflow-2.14.1-$python-$python-linux_$(uname -m).whl" .
