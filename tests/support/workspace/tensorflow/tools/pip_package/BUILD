PARTS = [
    "//tensorflow:_pywrap_tensorflow_internal.so",
    "//tensorflow:generated.txt",
    "//tensorflow:libtensorflow_cc.so.2",
    "//tensorflow:libtensorflow_framework.so.2",
]

sh_binary(name = "build_pip_package", srcs = ["build_pip_package.sh"], data = PARTS)

genrule(
    name = "wheel",
    srcs = PARTS + ["build_pip_package.sh"],
    outs = ["wheel_house/tensorflow-2.14.1-cp310-cp310-linux_x86_64.whl"],
    cmd = "CC=cc $(location build_pip_package.sh) $$PWD/$$(dirname $@) $(BINDIR)",
)
