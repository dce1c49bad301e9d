"""The jobs and their commands, which are the same on every service."""

import importlib.metadata
import json
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_factory.formats import yaml_text
from tf_factory.model.cell import Cell, group_name
from tf_factory.model.errors import InputError
from tf_factory.model.platforms import PLATFORMS
from tf_factory.model.records import Records
from tf_factory.model.verification import Level
from tf_factory.system import settings, storage
from tf_factory.workflows.schedule import Schedule

PYTHON = "3.12"
ENVIRONMENT = "channel"  # The service keeps the secrets under this name, and gives them only to the job that has it.
_MARK = "Written by `tf-factory ci`. To change it, run that again."
_MOST_JOBS = 200  # This is below every service's limit for one run. The next run takes up the rest.
# A job that compiles keeps these between runs. The folder is in the checkout, since GitLab caches nothing else.
CACHE = ".tf-factory"
KEPT = tuple(f"{CACHE}/{each}" for each in ("pins", "work/bazel-cache", "work/compiled"))
_MINUTES_TO_SAVE = 20
_MOST_REFRESH_JOBS = 10  # for each platform


@dataclass(frozen=True)
class Job:
    """Builds a group of cells that share libraries, as a channel of its own."""

    name: str
    cells: str
    runner: str
    checker: str | None  # the runner that must verify it again: one of its own platform, or one with a GPU
    required: Level = "static"  # the level that it must reach there
    compiles: bool = False
    is_hosted: bool = True  # whether its runner is one of the service's own

    @property
    def folder(self) -> str:
        """Only what is in ready/ is published."""
        return "unchecked" if self.checker else "ready"


@dataclass(frozen=True)
class Setup:
    own_arguments: Sequence[str]  # of `tf-factory ci`, with which the workflow asks for its jobs
    build_arguments: Sequence[str]
    verify_arguments: Sequence[str]
    requirement: str
    destinations: Sequence[str]
    base: str | None
    runners: Mapping[str, str]  # by platform, and `gpu`
    schedule: str
    from_source: bool
    hosted: Collection[str]  # the labels of the service's own runners

    def jobs(self, work: Schedule) -> list[Job]:
        """Cells that were named and cannot be built get a job too, so that they fail the run and stop no other."""
        jobs = list(map(self._job, work.groups[:_MOST_JOBS]))
        if failed := [each.cell for each in work.settled if each.status == "failed"]:
            jobs.append(Job("unbuildable", ",".join(failed), self.runners["linux-64"], None))
        return jobs

    def refresh_jobs(self, published: Records) -> list[Job]:
        """Each has whole releases, on a runner of their own platform."""
        jobs = []
        for platform in sorted(self.runners.keys() & PLATFORMS.keys()):
            releases = sorted({cell.tensorflow for cell, _ in published.offers() if cell.platform == platform})
            for number in range(min(len(releases), _MOST_REFRESH_JOBS)):
                globs = (f"tf{release}-{platform}-*" for release in releases[number::_MOST_REFRESH_JOBS])
                jobs.append(Job(f"{platform}-{number + 1}", ",".join(globs), self.runners[platform], None))
        return jobs

    def _job(self, cells: Sequence[Cell]) -> Job:
        first = cells[0]
        name = group_name(first)
        ids = ",".join(cell.id for cell in cells)
        if PLATFORMS[first.platform].system != "Linux":
            return Job(name, ids, self.runners["linux-64"], self.runners.get(first.platform), "installed")
        on_gpu = first.cuda and first.platform == "linux-64"
        runner, compiles = self.runners[first.platform], any(cell.target for cell in cells)
        return Job(
            name, ids, runner, self.runners.get("gpu") if on_gpu else None, "gpu", compiles, runner in self.hosted
        )

    @property
    def install(self) -> str:
        return shlex.join(["python", "-m", "pip", "install", self.requirement])

    @property
    def list_jobs(self) -> str:
        return _factory("ci", *self.own_arguments, "--list-jobs")

    def build(self, cells: str, folder: str) -> str:
        """`cells` and `folder` are words for a shell."""
        base = ["--base", self.base] if self.base else []
        return f"{_factory('build', *self.build_arguments, *base)} --only {cells} --channel {folder}"

    def check(self, name: str, level: str) -> list[str]:
        """A runner on which the checks cannot run, or whose driver is broken, fails the job."""
        return [
            f"{_factory('verify', *self.verify_arguments)} --require {level} --channel unchecked/{name}",
            f"{_factory('channel', 'merge')} unchecked/{name} --channel ready/{name}",
        ]

    def refresh(self, cells: str, name: str) -> str:
        """It runs conda-forge's newest code, so it has no secrets and leaves what it learns to the publishing job."""
        command = _factory("channel", "refresh", *self.verify_arguments, "--base", self.base or "")
        return f"{command} --only {cells} --channel refreshed/{name}"

    @property
    def merge(self) -> str:
        return _if_there("ready", _factory("channel", "merge", "ready", "--channel", "merged"))

    @property
    def pushes(self) -> list[str]:
        """The first destination goes last: once it has a cell, no later run builds that cell again."""
        with_index = (each for each in self.destinations if not each.startswith("anaconda:"))
        return [
            *(_if_there("refreshed", _factory("channel", "merge", "refreshed", "--channel", it)) for it in with_index),
            *(
                _if_there("merged", _factory("channel", "push", it, "--channel", "merged"))
                for it in self.destinations[::-1]
            ),
        ]


def stopping_in_time(command: str, minutes: str) -> str:
    """A job that the service stops saves no cache. `minutes` is the job's limit, as a shell's arithmetic takes it."""
    return f'TF_FACTORY_CACHE="$PWD/{CACHE}" timeout --signal=INT "$(({minutes} - {_MINUTES_TO_SAVE}))m" {command}'


def too_small(jobs: Iterable[Job], minutes: int) -> Iterator[str]:
    for job in (each for each in jobs if each.compiles and each.is_hosted):
        yield (
            f"{job.name} compiles TensorFlow on the hosted runner {job.runner}, which cannot finish that: "
            f"it stops a job after {minutes // 60} hours, and has too little disk. Name your own with --runner"
        )


def _if_there(folder: str, command: str) -> str:
    return f"if [ -d {folder} ]; then {command}; fi"


def _factory(*arguments: str) -> str:
    return shlex.join(["python", "-m", "tf_factory", *arguments])


def own_requirement() -> str | None:
    """Names the very commit that is running, if pip installed it from a repository."""
    try:
        origin = json.loads(importlib.metadata.distribution("tf-factory").read_text("direct_url.json") or "{}")
    except importlib.metadata.PackageNotFoundError:
        return None
    if not (vcs := origin.get("vcs_info")):
        return None
    url = origin["url"] if origin["url"].startswith("ssh:") else settings.without_credentials(origin["url"])
    return f"{vcs['vcs']}+{url}@{vcs['commit_id']}"


def as_yaml(document: Mapping[str, object], comments: Iterable[str]) -> str:
    return yaml_text.document(document, [_MARK, *comments])


def write(path: Path, text: str) -> Path:
    if path.is_dir() or (path.exists() and _MARK.encode() not in path.read_bytes()):
        raise InputError(f"{path} is not a workflow that tf-factory wrote, so it stays; name another file with --out")
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
    return path
