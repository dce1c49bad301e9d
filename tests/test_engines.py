"""conda-build, boa and rattler-build make the same packages from one description."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from tf_factory.formats import yaml_text
from tf_factory.model import resources
from tf_factory.stages.build.builders import RATTLER_BUILD
from tf_factory.system import storage, tools

from tests.support import clients
from tests.support.factory import build_wheels, factory, members, package, packages, payload, records
from tests.support.wheels import make_wheel, write_wheel

pytestmark = pytest.mark.slow
TEXT = '${{ 7 * 7 }} {% raw %} #{{ x }} $(touch x) "\\n" # [win]'


def comparable(entry):
    """`==1` is `1`. rattler-build ends INSTALLER with a newline."""
    specs = {key: sorted(spec.replace(" ==", " ") for spec in entry.get(key, [])) for key in ("depends", "constrains")}
    files = {
        path: each.strip() if path.endswith("/INSTALLER") else each for path, each in payload(entry["file"]).items()
    }
    info = members(entry["file"])
    exports = info.get("info/run_exports.json", b"{}").replace(b" ==", b" ")
    licenses = {path: content for path, content in info.items() if path.startswith("info/licenses/")}
    return specs, files, licenses, json.loads(exports), entry["build_number"], entry.get("noarch")


def test_all_engines_give_the_same_files_and_dependencies(index, tmp_path):
    members_of_companion = {"tensorflow_estimator/__init__.py": "def main(): pass"}
    name = "tensorflow_estimator-1.0-py3-none-any.whl"
    write_wheel(index.folder, name, members_of_companion, summary=TEXT, entry_points="e = tensorflow_estimator:main")
    odd = {f"tensorflow/{TEXT.replace(chr(92), '').replace(chr(34), '')}.so": b"", "tensorflow/.hidden": b"kept"}
    make_wheel(index.folder)  # It lends its C headers to 1.13.1.
    wheels = [
        make_wheel(tmp_path, "1.13.1", "3.7", requires=["tensorflow-estimator"], extra=odd),
        make_wheel(tmp_path, platform="win-64"),
    ]
    built = {}
    for engine in ("conda-build", "boa", "rattler-build"):
        channel = tmp_path / engine
        build_wheels(channel, *wheels, options=["--verify", "static", "--engine", engine])
        factory("verify", "--channel", channel, "--verify", "static")
        built[engine] = {(each["subdir"], each["file"].name): comparable(each) for each in packages(channel)}
        origins = {path: (each["wheel"], each["changes"]) for path, each in records(channel)["packages"].items()}
        built[engine]["origins"] = origins
        private = [str(storage.cache("work")), str(storage.cache("tools")), f"{Path.home()}/", index.url]
        for content in (each for entry in packages(channel) for each in members(entry["file"]).values()):
            assert not [text for text in private if text.encode() in os.fsencode(content)], content
        about = json.loads(members(package(channel, "tensorflow-base", "1.13.1")["file"])["info/about.json"])
        assert about["extra"]["tf-factory"]["wheel"]["sha256"] == storage.file_digest(wheels[0])
    assert len(built["conda-build"]) > 12
    for key, expected in built["conda-build"].items():
        assert built["boa"][key] == expected
        assert built["rattler-build"][key] == expected
    assert built["boa"].keys() == built["rattler-build"].keys() == built["conda-build"].keys()


def rattler_build(recipe, out):
    program = tools.prefix(RATTLER_BUILD.tool) / "bin" / "rattler-build"
    options = ["--output-dir", out, "-c", *clients.addresses([]), "--test", "skip"]
    clients.run(program, "build", "--recipe", recipe, *options, env=clients.environment())


def test_a_rendered_recipe_builds_under_plain_rattler_build(channel, upstream, tmp_path):
    axes = ["--tensorflow", "1.13", "--python", "3.7", "--cuda", "none", "--engine", "rattler-build"]
    factory("render", *axes, "--out", tmp_path / "out", env={"PIP_INDEX_URL": f"{upstream.url}/simple"})
    for name in ("libtensorflow-base", "tensorflow-base"):
        ours = package(channel, name, "1.13.1", "cpu")
        rattler_build(tmp_path / "out" / "linux-64" / ours["file"].stem, tmp_path / "built")
        (theirs,) = packages(tmp_path / "built", name)
        assert comparable(theirs) == comparable(ours)


def test_any_text_stays_text_for_rattler_build(tmp_path):
    recipe = f"package:\n  name: a\n  version: '1'\nabout:\n  summary: {yaml_text.for_rattler_build(TEXT)}\n"
    (tmp_path / "recipe.yaml").write_text(recipe)
    rattler_build(tmp_path, tmp_path / "built")
    assert json.loads(members(packages(tmp_path / "built")[0]["file"])["info/about.json"])["summary"] == TEXT


@pytest.mark.parametrize("engine", ["conda-build", "rattler-build"])
def test_conda_smithys_linter_finds_only_what_the_docs_explain(upstream, tmp_path, engine):
    axes = ["--tensorflow", "1.13", "--python", "3.7", "--cuda", "auto", "--engine", engine]
    rendered = factory("render", *axes, "--out", tmp_path, env={"PIP_INDEX_URL": f"{upstream.url}/simple"}).stdout
    linter = tools.prefix(["conda-smithy"]) / "bin" / "conda-smithy"
    output = subprocess.run(
        [linter, "recipe-lint", *rendered.splitlines()], capture_output=True, text=True, check=False
    )
    findings = {line.strip() for line in output.stdout.splitlines() if re.match(r"  \S", line)}
    explained = re.findall(
        r'^\| "(.+?)" \|', (resources.RECIPES.parent / "docs" / "recipes.md").read_text(), re.MULTILINE
    )
    assert findings
    assert [finding for finding in findings if not any(each in finding for each in explained)] == []
