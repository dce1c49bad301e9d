"""A recipe that compiles: TensorFlow, or NCCL where conda-forge has none."""

from collections.abc import Mapping
from dataclasses import dataclass

from tf_factory.model.package import Package


@dataclass(frozen=True)
class Source:
    url: str
    sha256: str  # For a folder, this is the digest of its files. It is empty while none is known.
    folder: str | None = None


@dataclass(frozen=True)
class CompileRecipe:
    package: Package
    source: Source
    job: Mapping[str, object]  # what the recipe's script reads
    requirements: tuple[str, ...]
    patches: tuple[str, ...] = ()
