import os
import sys
import zipfile

from tf_factory.model import resources

from tests.support.clients import run


def test_the_wheel_carries_its_data_and_runs_from_any_folder(tmp_path, isolated):
    checkout = resources.RECIPES.parent
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, checkout, env=isolated)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    for folder in ("bindings", "recipes", "variants"):
        files = (path for path in (checkout / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        assert all((tmp_path / "site/tf_factory/data" / path.relative_to(checkout)).exists() for path in files)
    installed = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in run(
        sys.executable, "-c", "from tf_factory.model import resources; print(resources.RECIPES)", **installed
    )
    assert "tf1.13.1-linux-64-py37-cpu" in run(
        sys.executable, "-m", "tf_factory", "plan", "variants/julia.yaml", **installed
    )
