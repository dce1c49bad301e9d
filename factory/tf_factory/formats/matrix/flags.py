"""Applies the command line's flags to a matrix. A flag replaces what the file says."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from tf_factory.formats.matrix import options, values
from tf_factory.model.matrix import Matrix, Word


def with_axes(matrix: Matrix, flags: Mapping[str, str | None], system_cuda: bool = False) -> Matrix:
    texts = {axis: text for axis, text in flags.items() if text is not None}
    given = {axis: values.parse_axis(axis, [Word(text, f"--{axis}")]) for axis, text in texts.items()}
    return dataclasses.replace(matrix, axes={**matrix.axes, **given}, system_cuda=matrix.system_cuda or system_cuda)


def with_options(matrix: Matrix, flags: Mapping[str, Sequence[str]]) -> Matrix:
    given = {key: [Word(text, f"--{key.replace('_', '-')}") for text in texts] for key, texts in flags.items() if texts}
    return dataclasses.replace(matrix, options=options.updated(matrix.options, given, Path()))


def with_addons(matrix: Matrix, texts: Sequence[str]) -> Matrix:
    return (
        dataclasses.replace(matrix, addons=values.addons(Word(text, "--addons") for text in texts)) if texts else matrix
    )
