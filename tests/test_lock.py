import json

import pytest

from tests.support.factory import factory
from tests.support.wheels import make_wheel, write_wheel


@pytest.mark.slow
def test_a_lock_holds_until_it_is_updated(index, tmp_path):
    def release(version, estimator):
        make_wheel(index.folder, version, requires=["tensorflow-estimator"])
        write_wheel(
            index.folder, f"tensorflow_estimator-{estimator}-py3-none-any.whl", {"tensorflow_estimator/__init__.py": ""}
        )

    def recipes(cache):
        output = factory("render", matrix, "--refresh", "--out", tmp_path / "out", env={"TF_FACTORY_CACHE": str(cache)})
        return output.stdout

    matrix = tmp_path / "m.yaml"
    matrix.write_text("tensorflow: latest\npython: 3.12\ncuda: none\n")
    release("2.22.1", "2.0")
    factory("lock", matrix)
    locked, first = matrix.with_suffix(".lock").read_text(), recipes(tmp_path / "one")
    assert "127.0.0.1" not in locked
    assert "tensorflow-estimator-2.0-" in first

    release("2.23.0", "2.1")
    factory("lock", matrix)
    assert matrix.with_suffix(".lock").read_text() == locked
    assert recipes(tmp_path / "another") == first
    assert "lock --update" in factory("plan", matrix, "--python", "3.11", status=2).stderr

    make_wheel(index.folder, "2.22.1", salt="other bytes under the same name")
    tampered = factory(
        "render", matrix, "--out", tmp_path / "out", status=2, env={"TF_FACTORY_CACHE": str(tmp_path / "third")}
    )
    assert "not the expected hash" in tampered.stderr

    factory("lock", matrix, "--update")
    (cell,) = json.loads(matrix.with_suffix(".lock").read_bytes())["cells"]
    assert (cell["tensorflow"], cell["companions"][0]["filename"][:24]) == ("2.23.0", "tensorflow_estimator-2.1")


def test_a_damaged_or_later_lock_is_refused(tmp_path):
    escaping = {"id": "tf1", "wheel": {"filename": "../x.whl", "sha256": "0" * 64}}
    for content, cause in (
        ("{", "is damaged"),
        ('{"format": 2}', "upgrade"),
        (json.dumps({"format": 1, "cells": [escaping]}), "is damaged"),
    ):
        (tmp_path / "a.lock").write_text(content)
        assert cause in factory("plan", "--lock", tmp_path / "a.lock", status=2).stderr
