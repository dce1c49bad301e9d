load("@local_config_cuda//cuda:build_defs.bzl", "cuda_library")

cuda_library(
    name = "kernel",
    srcs = ["kernel.cu.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "@local_config_cuda//cuda:cuda_headers",
        "@local_config_cuda//cuda:cudart_static",
        "@local_config_nccl//:nccl",
    ],
    alwayslink = True,
)
