package(default_visibility = ["//visibility:public"])

CORE = ["-DCORE", "-DVERSION='\"2.14.1\"'", "-DSALT='\"unpatched\"'", "-DWRONG_BY=0"]

cc_binary(name = "generator", srcs = ["generator.c"])

genrule(name = "generated", outs = ["generated.txt"], tools = [":generator"], cmd = "$(location :generator) > $@")

[
    cc_binary(
        name = name,
        srcs = ["tiny_tensorflow.c"] + libraries,
        copts = ["-w"] + flags,
        linkopts = ["-ldl", "-Wl,-soname," + ".".join(name.split(".")[:3]), "-Wl,-rpath,'$$ORIGIN/..'"],
        linkshared = True,
    )
    for name, flags, libraries in [
        ("libtensorflow_framework.so.2.14.1", ["-DFRAMEWORK"], []),
        ("libtensorflow.so.2.14.1", CORE, ["libtensorflow_framework.so.2"]),
        ("libtensorflow_cc.so.2", CORE, ["libtensorflow_framework.so.2"]),
        ("_pywrap_tensorflow_internal.so", [], ["libtensorflow_cc.so.2"]),
    ]
]

[
    genrule(name = link + "_link", srcs = [target], outs = [link], cmd = "ln -s $$(basename $<) $@")
    for stem in ["libtensorflow", "libtensorflow_framework"]
    for link, target in [(stem + ".so", stem + ".so.2"), (stem + ".so.2", stem + ".so.2.14.1")]
]
