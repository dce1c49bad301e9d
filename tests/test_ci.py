"""The workflows, held to each service's own rules, and their jobs run here one after another."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from tf_factory.system import tools

from tests.support import clients
from tests.support.factory import assert_whole, factory, names, packages, payload, records
from tests.support.forge import BROKEN
from tests.support.wheels import PYTHON_PACKAGE, TAGS, make_wheel

ODD = "m ${{ secrets.X }} $(touch x) 'q'.yaml"
EVERYTHING = [
    "--publish",
    "s3://b/tf",
    "--publish",
    "anaconda:team",
    "--runner",
    "gpu=a100",
    "--install",
    "./tf-factory",
]


def load(text):
    return YAML(typ="safe").load(text)


def actionlint(file):
    prefix = tools.prefix(["actionlint", "shellcheck"])
    path = {"PATH": f"{prefix}/bin"}
    return subprocess.run([prefix / "bin" / "actionlint", file], capture_output=True, text=True, env=path, check=False)


def gitlab_schema(*files):
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.gitlab-ci", *files]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("options", [[], EVERYTHING], ids=["bare", "everything"])
def test_actionlint_accepts_the_workflow_and_only_the_push_has_secrets(tmp_path, options):
    factory("ci", "default", *options, cwd=tmp_path)
    file = tmp_path / ".github" / "workflows" / "tf-factory.yml"
    assert (actionlint(file).returncode, actionlint(file).stdout) == (0, "")
    workflow = load(file)
    assert workflow["on"]["schedule"]
    last = workflow["jobs"]["publish"]["steps"].pop()
    assert "secrets." not in json.dumps(workflow)
    assert len(last.get("env", [])) == (3 if options else 0)
    assert [name for name, job in workflow["jobs"].items() if "environment" in job] == ["publish"]
    file.write_text(file.read_text().replace("needs.plan.", "needs.plot."))
    assert actionlint(file).returncode


def test_gitlabs_schema_accepts_both_pipelines_and_each_platform_gets_its_runner(index, tmp_path):
    for python, platform in itertools.product(("3.11", "3.12"), TAGS):
        make_wheel(index.folder, "2.19.1", python, platform=platform)
        make_wheel(index.folder, "2.19.1", python, cuda=True)
    options = [
        "--tensorflow",
        "2.19.1",
        "--python",
        "3.11,3.12",
        "--platform",
        "all",
        "--service",
        "gitlab",
        *EVERYTHING,
    ]
    factory("ci", *options, cwd=tmp_path)
    (tmp_path / "jobs.yml").write_text(factory("ci", *options, "--base", tmp_path / "none", "--list-jobs").stdout)
    assert gitlab_schema(tmp_path / ".gitlab-ci.yml", tmp_path / "jobs.yml").returncode == 0
    jobs = {name: job for name, job in load(tmp_path / "jobs.yml").items() if "script" in job}
    assert {name.replace("tf2.19.1-", ""): job["tags"][0].split("-")[1:4:2] for name, job in jobs.items()} == {
        **{
            f"build {each}": ["linux", "amd64"]
            for each in ("linux-64-cpu", "linux-64-cuda", "osx-arm64-cpu", "win-64-cpu")
        },
        "build linux-aarch64-cpu": ["linux", "arm64"],
        "check linux-64-cuda": [],
        "check osx-arm64-cpu": ["macos", "m1"],
        "check win-64-cpu": ["windows", "amd64"],
        "publish": ["linux", "amd64"],
    }
    assert [name for name, job in jobs.items() if "environment" in job] == ["publish"]
    required = {name: re.findall(r"--require (\S+)", " ".join(job["script"])) for name, job in jobs.items()}
    assert required["check tf2.19.1-linux-64-cuda"] == ["gpu"]
    assert required["check tf2.19.1-win-64-cpu"] == ["installed"]
    (tmp_path / "jobs.yml").write_text(json.dumps(jobs).replace('"artifacts"', '"artefacts"'))
    assert gitlab_schema(tmp_path / "jobs.yml").returncode


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["--base", "https://me:hunter2@127.0.0.1/channel"], "holds a credential"),
        (["--publish", "anaconda:team"], "keeps the records"),
        (["--runner", "linux64=big"], "did you mean 'linux-64'"),
        (["--schedule", "daily"], "five fields"),
        (["--service", "gitlab"], "so it stays"),
    ],
)
def test_bad_input_is_named_and_a_file_of_the_users_stays(tmp_path, options, problem):
    (tmp_path / ".gitlab-ci.yml").write_text("mine")
    message = factory("ci", *options, cwd=tmp_path, status=2).stderr
    assert problem in message and "hunter2" not in message
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_job_that_compiles_has_a_limit_and_a_cache_and_a_hosted_runner_is_warned_of(index, tmp_path):
    make_wheel(index.folder)
    options = ["--python", "3.12", "--cuda", "none", "--cpu", "haswell", "--from-source"]
    assert "cannot finish that: it stops a job after 6 hours" in factory("ci", *options, cwd=tmp_path).stderr
    file = tmp_path / ".github" / "workflows" / "tf-factory.yml"
    assert actionlint(file).stdout == ""
    job = load(file)["jobs"]["build"]
    restore, build, save, _ = job["steps"][3:]
    assert "work/bazel-cache" in restore["with"]["path"] == save["with"]["path"] and "always()" in save["if"]
    assert job["timeout-minutes"] and "timeout --signal=INT" in build["run"]
    own = factory("ci", *options, "--runner", "linux-64=big", "--list-jobs")
    assert '"minutes": 7200' in own.stdout and "cannot finish" not in own.stderr

    listed = factory("ci", *options, "--service", "gitlab", "--list-jobs")
    (tmp_path / "jobs.yml").write_text(listed.stdout)
    assert gitlab_schema(tmp_path / "jobs.yml").returncode == 0
    job = load(listed.stdout)["build tf2.22.1-linux-64-cpu"]
    assert (job["timeout"], job["cache"]["when"], "after 3 hours" in listed.stderr) == ("180 minutes", "always", True)
    limit = job["script"][-1].partition(" python ")[0].replace("timeout", "echo")
    assert clients.run("sh", "-c", limit) == "--signal=INT 160m\n"


class Service:
    """Runs each job's own commands, pip's aside, in a fresh checkout, and passes the artifacts on."""

    def __init__(self, folder):
        self.checkout, self.machines, self.ran = folder / "checkout", folder / "machines", []
        self.checkout.mkdir()
        self.artifacts = {}

    def machine(self, name):
        self.ran.append(name)
        return shutil.copytree(self.checkout, self.machines / str(len(list(self.machines.glob("*")))))

    def shell(self, script, folder, **variables):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        if "--require" in script:
            # This is Linux, where the job for Windows must fail. It then goes on as if it had its own runner.
            with pytest.raises(AssertionError, match="--require asks for installed"):
                clients.run("bash", "-ec", script, cwd=folder, env=os.environ | variables | {"PATH": path})
            script = re.sub(r"--require \S+", "", script)
        if " pip install " not in script:
            clients.run("bash", "-ec", script, cwd=folder, env=os.environ | variables | {"PATH": path})
        assert not (folder / "x").exists()

    def github(self):
        jobs = load(self.checkout / ".github" / "workflows" / "tf-factory.yml")["jobs"]
        output = self.github_job("plan", jobs["plan"], {}) / "output"
        matrices = {key: json.loads(text) for key, _, text in (line.partition("=") for line in output.open())}
        for kind, rows in [*matrices.items(), ("publish", [{}] if any(matrices.values()) else [])]:
            for row in rows:
                self.github_job(f"{kind} {row.get('name', '')}".strip(), jobs[kind], row)

    def github_job(self, name, job, row):
        folder = self.machine(name)
        job = json.loads(re.sub(r"\$\{\{ matrix\.(\w+) }}", lambda match: row[match[1]], json.dumps(job)))
        for step in job["steps"]:
            if "run" in step:
                assert "${{" not in step["run"]
                self.shell(step["run"], folder, GITHUB_OUTPUT="output", **job.get("env", {}))
            elif "upload-artifact" in step["uses"]:
                self.artifacts[step["with"]["name"]] = folder / step["with"]["path"]
            elif "download-artifact" in step["uses"]:
                for each in (path for key, path in self.artifacts.items() if Path(key).match(step["with"]["pattern"])):
                    shutil.copytree(each, folder / step["with"]["path"], dirs_exist_ok=True)
        return folder

    def gitlab(self):
        child = load(self.gitlab_job("plan", load(self.checkout / ".gitlab-ci.yml")["plan"]) / "jobs.yml")
        for stage in child["stages"]:
            for name, job in child.items():
                if "script" in job and job["stage"] == stage and name != "up to date":
                    self.gitlab_job(name, job)

    def gitlab_job(self, name, job):
        folder = self.machine(name)
        for each in job.get("needs") or job.get("dependencies", []):
            shutil.copytree(self.artifacts[each], folder / self.artifacts[each].name, dirs_exist_ok=True)
        for line in job["script"]:
            self.shell(line, folder)
        self.artifacts[name] = folder / job.get("artifacts", {"paths": [""]})["paths"][0]
        return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", ["github", "gitlab"])
def test_the_daily_run_refreshes_and_a_push_does_not(name, forge, index, tmp_path, monkeypatch):
    forge.release("six", "1.16.0")
    make_wheel(index.folder, extra={"tensorflow/__init__.py": "import six\n" + PYTHON_PACKAGE})
    service, published = Service(tmp_path), tmp_path / "published"
    factory("ci", "--python", "3.12", "--cuda", "none", "--service", name, "--publish", published, cwd=service.checkout)
    getattr(service, name)()
    forge.release("six", "1.17.0", BROKEN)
    for event, jobs in (("push", ["plan"]), ("schedule", ["plan", "refresh linux-64-1", "publish"])):
        monkeypatch.setenv("GITHUB_EVENT_NAME" if name == "github" else "CI_PIPELINE_SOURCE", event)
        service.ran.clear()
        service.artifacts.clear()
        getattr(service, name)()
        assert service.ran == jobs
    assert "six <1.17a0" in packages(published, "tensorflow-base")[0]["depends"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["github", "gitlab"])
def test_the_jobs_make_the_channel_of_one_build_and_later_add_only_what_is_new(
    name, channel, upstream, index, tmp_path
):
    shutil.copytree(upstream.folder, index.folder, dirs_exist_ok=True)
    service, published = Service(tmp_path), tmp_path / "published"
    (service.checkout / ODD).write_text("tensorflow: [1.13, '>=2.22']\npython: all\n")
    options = ["--service", name, "--publish", published, "--verify", "static", "--refresh"]
    written = factory("ci", service.checkout / ODD, *options, cwd=service.checkout).stdout.strip()
    assert str(service.checkout) not in (service.checkout / written).read_text()

    def run():
        service.ran.clear()
        service.artifacts.clear()
        getattr(service, name)()
        return service.ran

    groups = [f"build tf{release}-linux-64-{kind}" for release in ("1.13.1", "2.22.1") for kind in ("cpu", "cuda")]
    assert run() == ["plan", *groups, "publish"]
    assert names(published) == names(channel)
    for ours, theirs in zip(packages(published), packages(channel), strict=True):
        assert (payload(ours["file"]), ours["build_number"]) == (payload(theirs["file"]), theirs["build_number"])
    undated = [
        {name: cell | {"time": 0} for name, cell in records(each)["cells"].items()} for each in (published, channel)
    ]
    assert undated[0] == undated[1]
    assert run() == ["plan"]

    # A new Python needs the libraries that are published already. A new platform is checked on its own runner.
    before = packages(published)
    make_wheel(index.folder, python="3.13")
    make_wheel(index.folder, "2.23.0", platform="win-64", project="tensorflow")
    (service.checkout / ODD).write_text("tensorflow: '>=2.22'\npython: all\ncuda: none\nplatform: [linux-64, win-64]")
    new = ["build tf2.22.1-linux-64-cpu", "build tf2.23.0-win-64-cpu", "check tf2.23.0-win-64-cpu"]
    assert run() == ["plan", *new, "publish"]
    added = [each for each in packages(published) if each not in before]
    assert [each["name"] for each in added if each["subdir"] == "linux-64"] == ["tensorflow-base"]
    assert "tf2.23.0-win-64-py312-cpu" in records(published)["cells"]
    assert_whole(published)
    factory("verify", "--channel", published, "--verify", "static")
