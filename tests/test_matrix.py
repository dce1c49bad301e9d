import pytest
from hypothesis import given
from hypothesis import strategies as st
from tf_factory.formats import yaml_nodes
from tf_factory.formats.matrix import file, flags
from tf_factory.model import resources
from tf_factory.model.errors import InputError
from tf_factory.model.matrix import Matrix

CLEAN = 'tensorflow: ["2.20"]\nplatform: ["linux-64", "linux-aarch64"]\npython: ["3.10", "3.12"]\ncuda: ["none"]\n'


def parse(text):
    return file.parse(text if isinstance(text, bytes) else text.encode(), "m.yaml")


def texts(matrix, axis):
    return [word.text for word in matrix.axes[axis]]


@pytest.mark.parametrize(
    "typed",
    [
        "tensorflow: 2.20\nplatform: [linux-64, linux-aarch64]\npython: [3.10, 3.12]\ncuda: none\n",
        "TensorFlow: v2.20\nPLATFORM: [x86_64, AArch64]\nPython: [py310, cp312]\nCUDA: None\n",
        "---\n# note\ntensorflow: 2.20.x\nplatform: Linux_64, aarch64\npython:\n  - 3.10.4\n  - 312\ncuda: ~\n",
        "cuda: [cpu, NULL]\npython: 3.12, 3.10,\nplatform: [linux 64, linux/arm64]\ntensorflow: '==2.20'",
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
    ],
)
def test_a_matrix_as_people_type_it_means_the_same(typed):
    assert parse(typed).meaning() == parse(CLEAN).meaning()
    assert texts(parse(typed), "tensorflow") == ["2.20"]


@pytest.mark.parametrize("typed", [">=2.18,<2.21", '">=2.18, <2.21"', "[>=2.18,<2.21]", "\n  - >=2.18,<2.21"])
def test_a_range_needs_no_quotes(typed):
    assert texts(parse(f"tensorflow: {typed}\npython: 3.12"), "tensorflow") == ["<2.21,>=2.18"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("python: 3.12\ntensorflwo: 2.19", "m.yaml:2: 'tensorflwo' .* 'tensorflow'"),
        ("platform:\n  - linux-64\n  - linux-arch64", "m.yaml:3: 'linux-arch64' .* 'linux-aarch64'"),
        ("tensorflow: lastest", "m.yaml:1: .* 'latest'"),
        ("\ncuda: atuo", "m.yaml:2: .* 'auto'"),
        ("cuda: 11.9", "m.yaml:1: '11.9' is not a CUDA version"),
        ("exclude:\n  - pyhton: 3.9", "m.yaml:2: .* 'python'"),
        ("platform: arm64", "'linux-aarch64' or 'osx-arm64'"),
        ("python: 3.10\nPython: 3.11", "m.yaml:2: python is given twice"),
        ("cuda:\npython: 3.10", "m.yaml:1: cuda has no value"),
        ("python: []", "python has no value"),
        ("python: {a: b}", "m.yaml:1: expected a single value"),
        ("python:3.10", "with a space after"),
        ("python: [3.10\ncuda: none", "m.yaml:2: not valid YAML"),
        ("# nothing", "is empty"),
        (b"python: \xff\xfe", "not valid YAML"),
    ],
)
def test_a_mistake_gets_file_line_and_the_nearest_word(typed, expected):
    with pytest.raises(InputError, match=expected):
        parse(typed)


def test_limits_are_refused(tmp_path):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
    for text, limit in (
        ("a0: &a0 x\n" + levels, "values"),
        ("python: &a [*a]", "values"),
        ("python: " + "[" * 5000, "nesting"),
    ):
        with pytest.raises(InputError, match=f"past the limit of .* {limit}"):
            parse(text)
    (tmp_path / "big.yaml").write_text("#" * (yaml_nodes.MAX_BYTES + 1))
    with pytest.raises(InputError, match="past the limit of 256 KiB"):
        file.read(tmp_path / "big.yaml")


def test_aliases_within_the_limit_work():
    matrix = parse("python: &old [3.9, 3.10]\nexclude:\n  - {python: *old, cuda: none}")
    assert [word.text for word in matrix.excluded_axes[0]["python"]] == ["3.9", "3.10"]


def test_flags_replace_the_files_axes():
    matrix = flags.with_axes(parse(CLEAN), {"tensorflow": "1.15,>=2.18,<2.20,latest", "python": None})
    assert texts(matrix, "tensorflow") == ["1.15", "<2.20,>=2.18", "latest"]
    assert texts(matrix, "python") == ["3.10", "3.12"]


@pytest.mark.parametrize("path", sorted(resources.VARIANTS.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_matrices_parse(path):
    assert file.read(path).axes["tensorflow"]


@given(st.integers(6, 40), st.sampled_from(["3.{}", "py3{}", "CP3{}", "Python 3.{}", "'3.{}'", "3.{}.1", "3.{}.*"]))
def test_no_python_version_loses_a_digit(minor, spelling):
    assert texts(parse(f"python: {spelling.format(minor)}"), "python") == [f"3.{minor}"]


@given(
    st.sampled_from(["tensorflow", "platform", "python", "cuda", "cudnn"]),
    st.text("0129.,<>=!~*x -[]{}&:'\nall", max_size=12),
)
def test_any_text_is_a_matrix_or_a_message(axis, text):
    for attempt in (lambda: parse(f"{axis}: {text}"), lambda: flags.with_axes(Matrix(), {axis: text})):
        try:
            assert attempt().axes
        except InputError as error:
            assert "m.yaml" in str(error) or f"--{axis}" in str(error)
