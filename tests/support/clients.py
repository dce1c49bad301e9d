"""The real conda, micromamba and pixi, each kept apart from the user's own settings."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import rattler
from tf_factory.stages.build.builders import CONDA_BUILD
from tf_factory.system import settings, solver, storage, tools


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result.stdout


def executable(client):
    return tools.prefix(CONDA_BUILD.tool if client == "conda" else [client]) / "bin" / client


def environment(driver=None):
    home = storage.cache("work", "clients")
    return os.environ | {
        "HOME": str(home),
        "CONDA_PKGS_DIRS": str(home / "pkgs"),
        "MAMBA_ROOT_PREFIX": str(home),
        "PIXI_CACHE_DIR": str(home / "pixi"),
        "CONDA_OVERRIDE_CUDA": driver or "",
    }


def addresses(channels):
    own = [each.as_uri() if isinstance(each, Path) else each for each in channels]
    return [*own, settings.conda_forge_url() or "conda-forge"]


def _command(client, verb, prefix, channels, options):
    listed = [argument for address in addresses(channels) for argument in ("-c", address)]
    return [executable(client), verb, "--yes", "--prefix", prefix, "--override-channels", *listed, *options]


def pixi_manifest(folder, channels, specs, driver):
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["[workspace]", f"channels = {json.dumps(addresses(channels))}", 'platforms = ["linux-64"]']
    lines += ["[system-requirements]", *([f'cuda = "{driver}"'] if driver else []), "[dependencies]"]
    lines += [f'{name} = "{version or "*"}"' for name, _, version in (spec.partition(" ") for spec in specs)]
    (folder / "pixi.toml").write_text("\n".join(lines))
    return ["--manifest-path", folder / "pixi.toml"]


def install(client, prefix, channels, specs, driver=None, verb="create", options=()):
    """Returns the prefix, which pixi chooses for itself."""
    if client == "pixi":
        run(executable(client), "install", *pixi_manifest(prefix, channels, specs, driver), env=environment(driver))
        return prefix / ".pixi" / "envs" / "default"
    run(*_command(client, verb, prefix, channels, options), *specs, env=environment(driver))
    return prefix


def installed(prefix):
    """name -> "version build" """
    records = (json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json"))
    return {record["name"]: f"{record['version']} {record['build']}" for record in records}


def solve(client, folder, channels, specs, driver=None, options=()):
    """Like `installed`, without installing. None if there is no solution."""
    if client == "pixi":
        command = [executable(client), "list", "--json", *pixi_manifest(folder, channels, specs, driver)]
    else:
        command = [*_command(client, "create", folder / "env", channels, ["--dry-run", "--json", *options]), *specs]
    result = subprocess.run(command, capture_output=True, text=True, env=environment(driver), timeout=300)
    if result.returncode:
        assert any(word in (result.stdout + result.stderr).lower() for word in ("solv", "satisf", "notfound")), (
            result.stderr
        )
        return None
    answer = json.loads(result.stdout)
    records = answer if client == "pixi" else answer["actions"]["LINK"]
    return {each["name"]: f"{each['version']} {each.get('build') or each['build_string']}" for each in records}


def solve_with_rattler(channels, specs, virtual):
    """Like `solve`, for a machine with exactly these virtual packages beside Linux's."""
    packages = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in (solver.any_machine("linux-64") | virtual).items()
    ]
    gateway = rattler.Gateway(storage.cache("downloads", "repodata"))
    try:
        records = asyncio.run(rattler.solve(addresses(channels), specs, gateway, virtual_packages=packages))
    except rattler.exceptions.SolverError:
        return None
    return {each.name.normalized: f"{each.version} {each.build}" for each in records}


def assert_no_file_is_shared(prefix):
    owners = {}
    for record in (json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json")):
        for file in record["files"]:
            both = (owners.setdefault(file, record["name"]), record["name"])
            assert both[0] == both[1] or not any("tensorflow" in name for name in both), f"{file} is in {both}"


def activated(prefix, script, client="micromamba", **variables):
    """Runs `script` in bash after a real activation. There, `leave` deactivates."""
    hook = "shell.bash hook" if client == "conda" else "shell hook -s bash"
    start = f'eval "$("{executable(client)}" {hook})"; {client} activate "$1"; leave() {{ {client} deactivate; }}\n'
    home = {key: environment()[key] for key in ("HOME", "MAMBA_ROOT_PREFIX")}
    return run("bash", "-ec", start + script, "bash", prefix, env={"PATH": "/usr/bin:/bin", **home, **variables})
