"""Registry addresses from the user's own pip and conda settings. None means the client library's default."""

import configparser
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs

from tf_factory.model.errors import InputError

# The recipes that compile read these two as well.
DOWNLOADS, FILLING = "TF_FACTORY_DOWNLOADS", "TF_FACTORY_FETCH_ONLY"


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def downloads_folder() -> Path | None:
    return Path(named).expanduser().resolve() if (named := os.environ.get(DOWNLOADS)) else None


def offline_folder() -> Path | None:
    """The folder that stands in for the network, unless this is the command that fills it."""
    folder = None if os.environ.get(FILLING) else downloads_folder()
    if folder and not (folder / "conda-forge").is_dir():
        raise InputError(f"{DOWNLOADS} names {folder}, which `tf-factory fetch` has not filled")
    return folder


def pip_index_url() -> str | None:
    if url := os.environ.get("PIP_INDEX_URL"):
        return url
    chosen = os.environ.get("PIP_CONFIG_FILE")
    folders = [platformdirs.site_config_dir("pip"), "/etc", "~/.pip", platformdirs.user_config_dir("pip"), sys.prefix]
    files = [] if chosen == os.devnull else [Path(folder, "pip.conf").expanduser() for folder in folders]
    config = configparser.RawConfigParser()
    try:
        config.read([*files, *filter(None, [chosen])], encoding="utf-8")
    except configparser.Error as error:
        raise InputError(f"cannot read pip's settings: {error}") from error
    places = [(section, key) for section in ("install", "global") for key in ("index-url", "index_url")]
    return next((config.get(*place) for place in places if config.has_option(*place)), None)


def conda_forge_url() -> str | None:
    if folder := offline_folder():
        return (folder / "conda-forge").as_uri()
    if url := os.environ.get("TF_FACTORY_CONDA_FORGE"):
        return url
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    merged: dict[str, Any] = {}
    for name in ("/etc/conda/.condarc", "~/.config/conda/.condarc", "~/.condarc", os.environ.get("CONDARC", "")):
        if (path := Path(name).expanduser()).is_file():
            try:
                merged.update(YAML(typ="safe").load(path) or {})
            except YAMLError as error:
                raise InputError(f"cannot read conda's settings in {path}: {error}") from error
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or merged.get("channel_alias")
    base = (merged.get("custom_channels") or {}).get("conda-forge") or alias
    return f"{os.path.expandvars(base).rstrip('/')}/conda-forge" if base else None
