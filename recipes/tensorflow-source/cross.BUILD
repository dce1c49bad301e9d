# conda-forge's cross compiler, described to Bazel. bazel.py fills in the names between @ signs.
load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")

package(default_visibility = ["//visibility:public"])

filegroup(name = "nothing")

cc_toolchain_config(
    name = "config",
    abi_libc_version = "local",
    abi_version = "local",
    compile_flags = ["-fno-canonical-system-headers"],
    compiler = "gcc",
    cpu = @TARGET@,
    cxx_builtin_include_directories = @INCLUDES@,
    host_system_name = "local",
    link_libs = ["-lstdc++", "-lm"],
    opt_compile_flags = ["-O2", "-DNDEBUG", "-ffunction-sections", "-fdata-sections"],
    opt_link_flags = ["-Wl,--gc-sections"],
    target_libc = "local",
    target_system_name = @TARGET@,
    tool_paths = @TOOLS@,
    toolchain_identifier = "cross",
)

cc_toolchain(
    name = "cross",
    all_files = ":nothing",
    compiler_files = ":nothing",
    dwp_files = ":nothing",
    linker_files = ":nothing",
    objcopy_files = ":nothing",
    strip_files = ":nothing",
    toolchain_config = ":config",
)

cc_toolchain_suite(
    name = "suite",
    toolchains = {@TARGET@: ":cross"},
)
