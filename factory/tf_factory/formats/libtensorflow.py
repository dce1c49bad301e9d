"""Wraps a libtensorflow from Bazel or from upstream's tarball as a wheel, so that it takes the same path as one."""

import mmap
import re
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tf_factory.formats import binaries
from tf_factory.formats.wheel import synthetic
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.errors import InputError
from tf_factory.model.resources import table
from tf_factory.model.wheel import WheelFile
from tf_factory.system import storage

_LIBRARY = re.compile(r"(libtensorflow(?:_framework)?)\.so(?:\.\d+|\.(\d+\.\d+\.\d+))?")
_DRIVER_CALL = b"cuDevicePrimaryCtxRetain"


def as_wheel(path: Path, release: str | None, cuda_of: Callable[[str], CudaBuild | None]) -> WheelFile:
    """`cuda_of` is asked, with the release, if the library uses CUDA: such a library does not say which."""
    with storage.scratch("library") as scratch:
        root = path.absolute() if path.is_dir() else _unpacked(path, scratch / "tarball")
        libraries, named = _libraries(root, path)
        in_file_name = re.search(r"-(\d+\.\d+\.\d+)\.t", path.name)
        own = named or (in_file_name[1] if in_file_name else None)
        if own and release not in (None, own):
            raise InputError(f"{path} holds libtensorflow {own}, not {release}")
        if not (version := own or release):
            raise InputError(f"{path} does not say which release it is; give that in full with --tensorflow")
        try:
            binary = binaries.read(libraries["libtensorflow"])
        except binaries.UnreadableBinary as error:
            raise InputError(f"the libtensorflow in {path} is damaged: {error}") from error
        if not binary or binary.system != "Linux" or "TF_Version" not in binary.c_api:
            raise InputError(f"the libtensorflow in {path} is not a Linux library that exports TensorFlow's C API")
        build = cuda_of(version) if any(map(_calls_the_driver, libraries.values())) else None

        filename = f"libtensorflow-{version}-py3-none-linux_{binary.machine}.whl"
        files = {f"tensorflow/{stem}.so": file for stem, file in libraries.items()} | dict(_other_files(root))
        synthetic.write(scratch / filename, {**_description(version, build), **dict(sorted(files.items()))})
        sha256 = storage.file_digest(scratch / filename)
        kept = (scratch / filename).replace(storage.cache("work", "libraries", sha256) / filename)
    return WheelFile(filename, sha256, kept)


def _unpacked(tarball: Path, folder: Path) -> Path:
    try:
        with tarfile.open(tarball) as archive:
            archive.extractall(folder, filter="data")
    except FileNotFoundError as error:
        raise InputError(f"there is nothing at {tarball}") from error
    except (tarfile.TarError, EOFError) as error:
        raise InputError(f"{tarball} is not a sound tarball: {str(error).splitlines()[0]}") from error
    return folder


def _libraries(root: Path, given: Path) -> tuple[dict[str, Path], str | None]:
    """By stem, with the release if a name has it. Bazel's links and .params files stay behind."""
    for folder in (root / "lib", root / "tensorflow", root / "bazel-bin" / "tensorflow", root):
        matches = [(match, file) for file in sorted(folder.glob("lib*")) if (match := _LIBRARY.fullmatch(file.name))]
        libraries = {match[1]: file for match, file in matches if file.is_file()}
        if "libtensorflow" in libraries:
            releases = {match[2] for match, _ in matches if match[2]}
            if len(releases) > 1:
                raise InputError(f"{folder} holds the libraries of several releases: {', '.join(sorted(releases))}")
            return libraries, next(iter(releases), None)
    raise InputError(f"there is no libtensorflow.so in {given}")


def _other_files(root: Path) -> Iterator[tuple[str, Path]]:
    """Headers and licences: a tarball's own, or those of the tree that bazel-bin lies in."""
    tree = root.parent if root.name == "bazel-bin" else root
    folders = {tree / source: target for source, target in table("source")["header_folders"].items()}
    for folder, target in {root / "include": ".", **folders}.items():
        for header in folder.rglob("*.h"):
            yield Path("tensorflow/include", target, header.relative_to(folder)).as_posix(), header
    for folder in (tree, root / "include" / "tensorflow" / "c"):
        for source, name in (("LICENSE", "LICENSE"), ("THIRD_PARTY_TF_C_LICENSES", "THIRD_PARTY_NOTICES.txt")):
            if (folder / source).is_file():
                yield f"tensorflow/{name}", folder / source


def _calls_the_driver(library: Path) -> bool:
    with library.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(_DRIVER_CALL) >= 0


def _description(version: str, build: CudaBuild | None) -> dict[str, str]:
    """In the places where a wheel says the same."""
    metadata = f"Metadata-Version: 2.1\nName: libtensorflow\nVersion: {version}\n"
    info: dict[str, object] = {"is_cuda_build": build is not None}
    if build:
        info |= {"cuda_version": build.version, "cudnn_version": build.cudnn}
        info["cuda_compute_capabilities"] = list(build.capabilities)
        metadata += f'Requires-Dist: nvidia-cudnn>={build.cudnn_floor}; extra == "and-cuda"\n'
    return {
        f"libtensorflow-{version}.dist-info/METADATA": metadata,
        "tensorflow/python/platform/build_info.py": f"build_info = {info!r}\n",
    }
