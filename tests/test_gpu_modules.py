"""Reading and rewriting GPU modules. NVIDIA's own tools make them, and judge what we write."""

import contextlib
import json
import re
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tf_factory.formats import binaries
from tf_factory.formats.gpu_code import fatbin, rewrite
from tf_factory.formats.gpu_code.fatbin import GpuCodeError
from tf_factory.formats.gpu_code.ptxas import Ptxas
from tf_factory.model import resources
from tf_factory.model.gpu_code import ModuleGroup, Ptx
from tf_factory.stages.verify import card_checks, driver_judge
from tf_factory.system import tools

from tests.support import clients, gpu_modules
from tests.support.gpu_modules import ABS, OLDER_CARDS, listed, module, nvidia
from tests.support.wheels import elf

REPAIR = {"repair": "8.0", "check_for": "90"}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("modules") / "file"


def modules_in(file, content):
    file.write_bytes(content)
    with file.open("rb") as stream:
        return {place: fatbin.read(stream.fileno(), place) for place in fatbin.find(stream.fileno(), 0, len(content))}


def rewritten(file, content, ptxas=None, **step):
    (entries,) = modules_in(file, content).values()
    groups = [{"forms": fatbin.forms(entries), "relocatable": False, "step": step}]
    job = json.loads(json.dumps({"spans": [[0, len(content), False]], "groups": groups}))
    rewrite.rewrite(str(file), job, lambda: ptxas or driver_judge.ptxas("12.9"), 2)
    assert file.stat().st_size == len(content)
    return fatbin.entries_in(str(file))


def test_every_module_of_a_library_is_found_with_its_role(file):
    file.write_bytes(elf("x.so", source=gpu_modules.like_2_20()))
    assert set(binaries.read(file).gpu_code) == {
        ModuleGroup(OLDER_CARDS, (Ptx("90a", "8.5"),), 3),
        ModuleGroup((*OLDER_CARDS, "90"), (Ptx("90", "8.3"),), 1),
        ModuleGroup((*OLDER_CARDS, "90"), (), 1, "linked"),
        ModuleGroup((), (Ptx("90", "8.3"),), 1, "part"),
    }


def test_a_section_that_claims_more_than_the_file_has_is_refused_before_it_is_read(file):
    content = bytearray(elf("x.so"))
    (headers,) = struct.unpack_from("<Q", content, 40)
    struct.pack_into("<Q", content, headers + 3 * 64 + 32, 1 << 40)
    file.write_bytes(content)
    with pytest.raises(binaries.UnreadableBinary, match="runs past its end"):
        binaries.read(file)


def test_modules_are_found_in_a_windows_library(tmp_path):
    (tmp_path / "module").write_bytes(module("k", ("75",), "7.0", "80"))
    (tmp_path / "x.s").write_text('.section .rdata,"dr"\n.byte 1, 2, 3\n.p2align 3\n.incbin "module"\n')
    assembler = tools.prefix(["binutils_impl_win-64"]) / "bin" / "x86_64-w64-mingw32-as"
    clients.run(assembler, "x.s", "-o", "x.obj", cwd=tmp_path)
    clients.run(tools.prefix(["lld"]) / "bin" / "lld-link", "/dll", "/noentry", "/out:x.pyd", "x.obj", cwd=tmp_path)
    assert binaries.read(tmp_path / "x.pyd").gpu_code == (ModuleGroup(("75",), (Ptx("80", "7.0"),), 1),)


@pytest.mark.parametrize(
    "options", [("--compress-all",), ("--compress=false",), ("--compress-all", "--compress-mode=size")]
)
def test_we_read_the_forms_that_cuobjdump_does(file, options):
    (entries,) = modules_in(file, module("k", ("80", "90a", "100f", "120"), options=options)).values()
    assert fatbin.forms(entries) == (("80", "90a", "100f", "120"), (("90a", "8.5"),))
    assert [each.rstrip("f") for each in listed(file)] == ["sm_100", "sm_120", "sm_80", "sm_90a", "sm_90a.ptx"]


@given(st.lists(st.tuples(st.sampled_from([0, 1, 7, 250, 255, (1 << 20) - 3]), st.booleans()), max_size=4))
def test_modules_are_found_wherever_they_lie(file, layout):
    content, expected = b"", []
    for gap, is_large in layout:
        content += (fatbin.MAGIC[:7] + b"x") * (gap // 8) + bytes(gap % 8)
        expected.append((len(content), len(each := gpu_modules.large() if is_large else module(ABS))))
        content += each
    assert list(modules_in(file, content + b"the end")) == expected


@given(st.data())
def test_damage_gives_our_error_or_nothing(file, data):
    content = bytearray(module(ABS))
    headers = [offset + each for offset in (0, 16, content.rindex(b"\1\0\1\1")) for each in range(64)]
    for _ in range(data.draw(st.integers(1, 4))):
        content[data.draw(st.sampled_from(headers) | st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    cut = bytes(content[: data.draw(st.just(len(content)) | st.integers(0, len(content)))])
    with contextlib.suppress(GpuCodeError):
        for place, entries in modules_in(file, cut).items():
            assert 16 + sum(len(each.raw) for each in entries) == place.size
            fatbin.forms(entries)
            assert all(len(each.content()) <= 255 * len(each.raw) for each in entries)


@given(st.binary(min_size=1, max_size=3000), st.integers(0, 50), st.booleans())
def test_what_is_written_reads_back_and_fills_its_place_exactly(file, content, spare, tightly):
    (entries,) = modules_in(file, module(ABS)).values()
    changed = [entries[0].holding(content, tightly), *entries[1:]]
    size = 16 + sum(len(each.raw) for each in changed)
    assert fatbin.filling(changed, size - 8) is None
    ((place, again),) = modules_in(file, fatbin.filling(changed, size + 8 * spare)).items()
    assert place.size == size + 8 * spare
    assert [each.content() for each in again] == [content, *(each.content() for each in entries[1:])]


def test_a_repair_relabels_the_ptx_and_keeps_all_machine_code_byte_for_byte(file):
    (before,) = modules_in(file, module(ABS)).values()
    after = rewritten(file, module(ABS), driver_judge.ptxas("12.0"), **REPAIR)
    assert [each.raw for each in after[:-1]] == [each.raw for each in before[:-1]]
    assert listed(file) == ["sm_60", "sm_70", "sm_80", "sm_89", "sm_90.ptx"]
    dumped = nvidia("cuobjdump", "--dump-ptx", file)
    assert all(each in dumped for each in ("code version = [8,0]", ".version 8.0\n.target sm_90\n", "ld.param.b64"))


@pytest.mark.parametrize(("capability", "driver", "cause"), [("12.0", "12.8", "sm_90a"), ("9.0", "12.0", "8.5")])
def test_a_driver_refuses_upstreams_small_kernels_and_takes_ours(file, capability, driver, cause):
    file.write_bytes(module(ABS))
    driver_judge.load(file, "8.6", driver)
    with pytest.raises(GpuCodeError, match=f"ptxas refuses it.*({cause}|SM version)"):
        driver_judge.load(file, capability, driver)
    rewritten(file, module(ABS), **REPAIR)
    driver_judge.load(file, capability, driver)
    with pytest.raises(GpuCodeError, match="it has only machine code for sm_60"):
        driver_judge.load(file, "5.2", driver)


def test_hopper_takes_ptx_that_is_for_it_alone(file):
    file.write_bytes(module(ABS, version="8.0", extra=gpu_modules.ONLY_ON_HOPPER))
    driver_judge.load(file, "9.0", "12.0")
    with pytest.raises(GpuCodeError, match="ptxas refuses it"):
        driver_judge.load(file, "10.0", "12.8")


def test_a_simulation_in_which_nothing_was_loaded_proves_nothing(tmp_path):
    for name in ("registered-1", "xla-2"):
        (tmp_path / name).write_bytes(module(ABS))
    with pytest.raises(GpuCodeError, match="did not load small kernels"):
        card_checks.judged(list(tmp_path.iterdir()), ["registered", "embedded", "xla"], "8.0", "12.0")


def test_ptxas_never_gets_two_files_that_define_the_same_name(file):
    class Recording:
        def check(self, texts, *_):
            calls.append(re.findall(rb"\.(?:entry|func) (\w+)", b"".join(texts)))

    helper = "ret; }\n.func helper() {"
    modules = [module("a"), module("b"), module("b"), module("c", extra=helper), module("d", extra=helper)]
    file.write_bytes(content := b"".join(modules))
    calls, forms = [], (OLDER_CARDS, [("90a", "8.5")])
    job = {"spans": [[0, len(content), False]], "groups": [{"forms": forms, "relocatable": False, "step": REPAIR}]}
    rewrite.rewrite(str(file), job, Recording, 1)
    assert sorted(map(sorted, calls)) == [[b"a", b"b"], [b"b"], [b"c", b"helper"], [b"d", b"helper"]]


def test_ptx_that_needs_its_label_is_refused(file):
    with pytest.raises(GpuCodeError, match=r"module at 0x0 cannot be rewritten: ptxas refuses it.*wgmma"):
        rewritten(file, module(ABS, extra=gpu_modules.ONLY_ON_HOPPER), **REPAIR)


def test_an_entry_that_we_do_not_know_is_refused(file):
    content = bytearray(module(ABS))
    struct.pack_into("<H", content, 16, 8)
    with pytest.raises(GpuCodeError, match="unknown kind 8"):
        rewritten(file, bytes(content), **REPAIR)
    with pytest.raises(GpuCodeError, match="other than LZ4"):
        rewritten(file, module(ABS, options=("--compress-all", "--compress-mode=size")), **REPAIR)


@pytest.mark.parametrize(
    ("keep", "assemble", "expected"),
    [
        (["80"], [], ["sm_80", "sm_90.ptx"]),
        ([], ["120"], ["sm_120", "sm_90.ptx"]),
        # There is no room for them all, so the driver compiles the PTX for the last.
        (["80"], ["90", "100", "120"], ["sm_100", "sm_80", "sm_90", "sm_90.ptx"]),
    ],
)
def test_retargeting_keeps_what_fits(file, keep, assemble, expected):
    rewritten(file, module(ABS), keep=keep, assemble=assemble, **REPAIR)
    assert listed(file) == expected
    nvidia("cuobjdump", "--extract-elf", "all", file, folder=file.parent)
    assert ABS in nvidia("cuobjdump", "--dump-elf-symbols", next(file.parent.glob(f"*.{expected[0]}.cubin")))


def test_what_was_assembled_once_comes_from_the_cache_unless_that_is_damaged(file, tmp_path):
    real = tools.prefix(["cuda-nvcc-tools 12.9.*"]) / "bin"
    (tmp_path / "cache").mkdir()
    (tmp_path / "fatbinary").symlink_to(real / "fatbinary")
    (tmp_path / "ptxas").write_text(f'#!/bin/sh\necho "$1" >> {tmp_path}/calls\nexec {real}/ptxas "$@"\n')
    (tmp_path / "ptxas").chmod(0o755)

    def runs():
        rewritten(file, module(ABS), Ptxas(str(tmp_path / "cache"), str(tmp_path)), keep=[], assemble=["120"], **REPAIR)
        return (tmp_path / "calls").read_text().count("-arch"), file.read_bytes()

    first = runs()
    assert (first[0], runs()) == (1, first)
    (cached,) = (tmp_path / "cache").iterdir()
    cached.write_bytes(cached.read_bytes()[:-9])
    assert runs() == (2, first[1])


DRIVER = """
#include <stdlib.h>
#include <string.h>
#define OK(name) int name(void) { return 0; }
OK(cuInit) OK(cuDeviceGet) OK(cuDevicePrimaryCtxRetain) OK(cuCtxSetCurrent) OK(cuCtxSynchronize)
int cuModuleLoadData(void **module, unsigned *image) { return *image != 0xba55ed50; }
int cuModuleGetFunction(void **function, void *module, char *name) { return strncmp(name, "Abs_GPU", 7); }
int cuMemAlloc_v2(void **address, size_t size) { return !(*address = malloc(size)); }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return !memcpy(to, from, size); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return !memcpy(to, from, size); }
int cuLaunchKernel(void *f, int a, int b, int c, int threads, int d, int e, int shared, void *stream, void ***given) {
  float *source = *given[2], *target = *given[7];
  for (int i = 0; COMPUTES && i < *(int *)given[0]; i++) target[i] = __builtin_fabsf(source[i]);
  return 0;
}
"""


def test_the_script_for_real_gpus_notices_a_kernel_that_does_nothing(tmp_path):
    """The driver here computes on the CPU, so this proves the script and nothing about a GPU."""
    (tmp_path / "packaged.fatbin").write_bytes(module(ABS))

    def launch(computes):
        (tmp_path / "libcuda.so.1").write_bytes(elf("libcuda.so.1", (f"-DCOMPUTES={computes}",), source=DRIVER))
        python = tools.prefix(["numpy"]) / "bin" / "python"
        command = [python, "-B", resources.BINDINGS / "cards" / "launch.py", "packaged.fatbin"]
        return clients.run(*command, cwd=tmp_path, env={"LD_LIBRARY_PATH": str(tmp_path)})

    assert "ok: through the driver API, the packaged kernel gives NumPy's result" in launch(1)
    with pytest.raises(AssertionError, match="failed: the packaged kernel does not give"):
        launch(0)
