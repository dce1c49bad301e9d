"""Runs in conda-build's process, and sets what it has no option for. Only packaging recipes are built this way.

conda-build still renders, runs, lists and packs each package. A test holds the result to plain `conda build`'s.
"""

import functools
import os
import tarfile
from collections.abc import Iterable
from typing import Any
from unittest import mock

# On TensorFlow's libraries, level 3 with a longer reach is as small as level 6 in half the time. A window of 2^24 is
# well inside the 2^27 that every client can unpack.
_ZSTD = {"window_log": 24, "hash_log": 20, "chain_log": 17, "overlap_log": 8}
_MOST_ZSTD_THREADS = 4  # each takes 150 MB


def prepare() -> None:
    import conda_package_handling.api as packer
    import conda_package_handling.conda_fmt as packing
    from bs4 import UnicodeDammit
    from conda.base.context import context
    from conda.plugins.manager import CondaPluginManager
    from conda_build import build, utils

    # Other packages' plugins are solvers and installers, which take a second to import.
    CondaPluginManager.load_entrypoints = lambda *_: 0
    # Each fork would otherwise load these again.
    context.plugin_manager.has_package_extension("x.conda")
    UnicodeDammit(b"text")

    open_zstd, create, checksum = packing.zstd.open, packer.create, utils.sha256_checksum
    threads = {"nb_workers": min(int(os.environ["CPU_COUNT"]), _MOST_ZSTD_THREADS)}
    settings = {packing.zstd.CompressionParameter[name]: value for name, value in (_ZSTD | threads).items()}

    def open_tuned(file: Any, mode: str = "rb", options: dict[int, int] | None = None, **rest: Any) -> Any:
        return open_zstd(file, mode, options=options and options | settings, **rest)

    def create_in_order(prefix: str, files: Iterable[str], *more: Any, **rest: Any) -> Any:
        """Neighbouring files are alike, and so compress better than in a set's order."""
        with mock.patch.object(tarfile, "TarFile", functools.partial(tarfile.TarFile, copybufsize=1 << 20)):
            return create(prefix, sorted(files), *more, **rest)

    def in_whole_seconds(member: tarfile.TarInfo) -> Any:
        """A fraction would need a second header for each file."""
        member.mtime = int(member.mtime)
        return anonymize(member)

    anonymize, checksum_once = packing.utils.anonymize_tarinfo, functools.cache(checksum)
    packing.zstd.open = open_tuned
    packer.create = create_in_order
    packing.utils.anonymize_tarinfo = in_whole_seconds
    # Owners are blanked, so their names need not be looked up for each file.
    vars(tarfile).update(pwd=None, grp=None)
    # Each link in a library's chain has the library's hash.
    utils.sha256_checksum = lambda path: checksum_once(os.path.realpath(path) if os.path.islink(path) else path)
    # It reads every file whole, even though the recipe's ignore_prefix_files then leaves none to record.
    build.get_files_with_prefix = lambda *_: []
