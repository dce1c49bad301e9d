"""GitHub Actions: one workflow, whose first job gives the matrices of the others."""

import json
from collections.abc import Sequence
from typing import Any

from tf_factory.workflows.ci.jobs import ENVIRONMENT, KEPT, PYTHON, Job, Setup, as_yaml, stopping_in_time

FILE = ".github/workflows/tf-factory.yml"
EVENT = "GITHUB_EVENT_NAME"  # the variable that says what started the run
RUNNERS = {
    "linux-64": "ubuntu-24.04",
    "linux-aarch64": "ubuntu-24.04-arm",
    "osx-arm64": "macos-15",
    "osx-64": "macos-15-intel",
    "win-64": "windows-2025",
}
HOSTED_MINUTES, _OWN_MINUTES = 6 * 60, 5 * 24 * 60  # the longest that the service lets a job run
_SECRETS = {"s3:": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "anaconda:": ("ANACONDA_API_TOKEN",)}
_BUCKET_SETTINGS = {
    "AWS_ENDPOINT_URL": "${{ vars.AWS_ENDPOINT_URL }}",
    "AWS_DEFAULT_REGION": "${{ vars.AWS_DEFAULT_REGION || 'us-east-1' }}",
}


def job_list(setup: Setup, jobs: Sequence[Job], refreshes: Sequence[Job]) -> str:
    """Returns lines for $GITHUB_OUTPUT."""
    build = [
        {"name": job.name, "cells": job.cells, "runner": job.runner, "folder": job.folder}
        | ({"minutes": HOSTED_MINUTES if job.is_hosted else _OWN_MINUTES} if setup.from_source else {})
        for job in jobs
    ]
    check = [{"name": job.name, "runner": job.checker, "level": job.required} for job in jobs if job.checker]
    refresh = [{"name": job.name, "cells": job.cells, "runner": job.runner} for job in refreshes]
    return f"build={json.dumps(build)}\ncheck={json.dumps(check)}\nrefresh={json.dumps(refresh)}\n"


def workflow(setup: Setup) -> str:
    start = [
        {"uses": "actions/checkout@v4", "with": {"persist-credentials": False}},
        {"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}},
        _run(setup.install),
    ]
    plan = {
        "runs-on": setup.runners["linux-64"],
        "outputs": {name: f"${{{{ steps.jobs.outputs.{name} }}}}" for name in ("build", "check", "refresh")},
        "steps": [*start, {"id": "jobs", **_run(f'{setup.list_jobs} >> "$GITHUB_OUTPUT"')}],
    }
    build: dict[str, Any] = _for_each("build", ["plan"]) | {
        "env": {name.upper(): f"${{{{ matrix.{name} }}}}" for name in ("name", "cells", "folder")},
        "steps": [
            *start,
            *_building(setup),
            # The cells that passed are published even if others of the group failed.
            {"if": "${{ !cancelled() }}", **_upload("${{ matrix.folder }}", "-${{ matrix.name }}")},
        ],
    }
    if setup.from_source:
        build = {"timeout-minutes": "${{ matrix.minutes }}", **build}
        build["env"] |= {"MINUTES": "${{ matrix.minutes }}"}
    check = _for_each("check", ["plan", "build"]) | {
        "env": {"NAME": "${{ matrix.name }}", "LEVEL": "${{ matrix.level }}"},
        "steps": [
            *start,
            _download("unchecked", "${{ matrix.name }}"),
            _run(*setup.check('"$NAME"', '"$LEVEL"')),
            _upload("ready", "-${{ matrix.name }}"),
        ],
    }
    refresh = _for_each("refresh", ["plan"]) | {
        "env": {"NAME": "${{ matrix.name }}", "CELLS": "${{ matrix.cells }}"},
        "steps": [
            *start,
            _run(setup.refresh('"$CELLS"', '"$NAME"')),
            {"if": "${{ !cancelled() }}", **_upload("refreshed", "-${{ matrix.name }}")},
        ],
    }
    document: dict[str, object] = {
        "name": "TensorFlow channel",
        "on": {"push": {}, "workflow_dispatch": {}, "schedule": [{"cron": setup.schedule}]},
        "permissions": {"contents": "read"},
        "concurrency": {"group": "tf-factory-${{ github.ref }}", "cancel-in-progress": False},
        "defaults": {"run": {"shell": "bash"}},
        **({"env": _BUCKET_SETTINGS} if any(each.startswith("s3:") for each in setup.destinations) else {}),
        "jobs": {"plan": plan, "build": build, "check": check, "refresh": refresh, "publish": _publish(setup, start)},
    }
    return as_yaml(
        document, [f"Keep the secrets in the environment `{ENVIRONMENT}`, and limit it to the default branch."]
    )


def _building(setup: Setup) -> list[dict[str, Any]]:
    command = setup.build('"$CELLS"', '"$FOLDER/$NAME"')
    if not setup.from_source:
        return [_run(command)]
    # An entry of the cache never changes, so each run saves a new one and starts from the latest.
    key = "tf-factory-${{ matrix.name }}-"
    entry = {"path": "\n".join(KEPT) + "\n", "key": key + "${{ github.run_id }}-${{ github.run_attempt }}"}
    return [
        {"uses": "actions/cache/restore@v4", "with": entry | {"restore-keys": key}},
        _run(stopping_in_time(command, "MINUTES")),
        {"if": "${{ always() }}", "uses": "actions/cache/save@v4", "with": entry},
    ]


def _publish(setup: Setup, start: Sequence[object]) -> dict[str, Any]:
    secrets = {
        name: f"${{{{ secrets.{name} }}}}"
        for scheme, names in _SECRETS.items()
        for name in names
        if any(each.startswith(scheme) for each in setup.destinations)
    }
    push = _run(*setup.pushes) | ({"env": secrets} if secrets else {})
    # A scheduled run is always on the default branch, and its event does not name the repository.
    default_branch = "format('refs/heads/{0}', github.event.repository.default_branch)"
    on_default_branch = f"(github.event_name == 'schedule' || github.ref == {default_branch})"
    return {
        "needs": ["plan", "build", "check", "refresh"],
        "if": f"${{{{ {_has_jobs('build', 'refresh')} && {on_default_branch} }}}}",
        "runs-on": setup.runners["linux-64"],
        "environment": ENVIRONMENT,
        "steps": [
            *start,
            _download("ready", "*"),
            _download("refreshed", "*"),
            _run(setup.merge),
            push if setup.destinations else _upload("merged"),
        ],
    }


def _has_jobs(*kinds: str) -> str:
    some = " || ".join(f"needs.plan.outputs.{kind} != '[]'" for kind in kinds)
    return f"!cancelled() && needs.plan.result == 'success' && ({some})"


def _for_each(kind: str, needs: list[str]) -> dict[str, Any]:
    return {
        "name": f"{kind} ${{{{ matrix.name }}}}",
        "needs": needs,
        "if": f"${{{{ {_has_jobs(kind)} }}}}",
        "strategy": {"fail-fast": False, "matrix": {"include": f"${{{{ fromJSON(needs.plan.outputs.{kind}) }}}}"}},
        "runs-on": "${{ matrix.runner }}",
    }


def _run(*commands: str) -> dict[str, Any]:
    """The user's text is inside single quotes, where `''` breaks up what the service would evaluate."""
    script = "\n".join(commands).replace("${{", "$''{{")
    return {"run": script + "\n" if len(commands) > 1 else script}


def _upload(folder: str, suffix: str = "") -> dict[str, Any]:
    options = {"name": folder + suffix, "path": folder, "compression-level": 0, "retention-days": 3}
    return {"uses": "actions/upload-artifact@v4", "with": options}


def _download(folder: str, name: str) -> dict[str, Any]:
    options = {"pattern": f"{folder}-{name}", "path": folder, "merge-multiple": True}
    return {"uses": "actions/download-artifact@v4", "with": options}
