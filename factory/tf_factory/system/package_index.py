"""The package index, through its simple API, with each project's file list cached."""

import contextlib
import functools
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from tf_factory.model import wheel_names
from tf_factory.model.errors import FactoryError, NetworkError, Unreachable
from tf_factory.model.values import Value, value_digest
from tf_factory.system import settings, storage

if TYPE_CHECKING:
    import requests

FRESH_SECONDS = 600


class IndexEntry(Value, frozen=True):
    sha256: str  # empty if the index gives none
    url: str = ""
    requires_python: str | None = None
    yanked: bool = False
    yanked_reason: str | None = None


class _Page(Value, frozen=True):
    time: float
    files: dict[str, IndexEntry]


class PackageIndex:
    def __init__(self, refresh: bool = False, must_answer: bool = False) -> None:
        self.refresh = refresh  # whether answers from earlier runs are to be asked for again
        self.must_answer = must_answer  # whether planning fails without it, rather than go by what it knows
        self.unreachable = False  # Planning sets this, and then does not try again.
        self._url = settings.pip_index_url()
        self._pages: dict[str, _Page] = {}

    @functools.cached_property
    def session(self) -> "requests.Session":
        from tf_factory.system import http

        if folder := settings.offline_folder():
            raise Unreachable(f"{folder} lacks a wheel that is needed; run `tf-factory fetch` with this matrix")
        index = urlsplit(self._url or "")

        def only_to_the_index(request: "requests.PreparedRequest") -> "requests.PreparedRequest":
            target = urlsplit(request.url or "")
            if (target.scheme, target.hostname, target.port) == (index.scheme, index.hostname, index.port):
                request.prepare_auth((unquote(index.username or ""), unquote(index.password or "")))
            return request

        session = http.retrying_session()
        session.auth = only_to_the_index if index.username else None
        return session

    def _page_file(self, project: str) -> Path:
        origin = "" if settings.downloads_folder() else f"-{value_digest(self._url)[:12]}"
        return storage.downloads("index") / f"{project}{origin}.json"

    def cached_files(self, project: str, max_age: float = float("inf")) -> dict[str, IndexEntry] | None:
        if project in self._pages:
            return self._pages[project].files
        page = storage.read_cached(self._page_file(project), _Page)
        return page.files if page and time.time() - page.time <= max_age else None

    def files(self, project: str, max_age: float = FRESH_SECONDS) -> dict[str, IndexEntry]:
        """A project's wheels by file name."""
        if folder := settings.offline_folder():
            if (carried := self.cached_files(project)) is None:
                raise Unreachable(f"{folder} does not know {project}; run `tf-factory fetch` with this matrix")
            return carried
        if (cached := self.cached_files(project, 0 if self.refresh else max_age)) is not None:
            return cached
        self._pages[project] = page = _Page(time.time(), dict(self._ask(project)))
        storage.write_json(self._page_file(project), page.to_json())
        return page.files

    def _ask(self, project: str) -> Iterator[tuple[str, IndexEntry]]:
        import pypi_simple

        from tf_factory.system import http

        endpoint = settings.without_credentials(self._url or pypi_simple.PYPI_SIMPLE_ENDPOINT)
        client = pypi_simple.PyPISimple(endpoint, session=self.session)
        with http.network_errors(f"look up {project} on the package index"):
            try:
                packages = client.get_project_page(project, timeout=http.TIMEOUT).packages
            except pypi_simple.NoSuchProjectError:
                packages = []
            except ValueError as error:
                raise NetworkError(f"the package index sent no usable page for {project}: {error}") from error
        for each in packages:
            if wheel_names.parse(each.filename):
                digest = each.digests.get("sha256", "")
                sha256 = digest if re.fullmatch(r"[0-9a-f]{64}", digest) else ""
                yield (
                    each.filename,
                    IndexEntry(sha256, each.url, each.requires_python, each.is_yanked, each.yanked_reason),
                )

    @contextlib.contextmanager
    def forgetting_on_failure(self, filename: str) -> Iterator[None]:
        """A wrong hash or a dead address may be mended on the index, so the next run asks it again."""
        try:
            yield
        except FactoryError:
            if (name := wheel_names.parse(filename)) and not settings.offline_folder():
                self._page_file(name.project).unlink(missing_ok=True)
            raise

    def url(self, filename: str) -> str:
        name = wheel_names.parse(filename)
        entry = name and (self.files(name.project).get(filename) or self.files(name.project, 0).get(filename))
        if not entry:
            raise NetworkError(f"the package index does not have {filename}")
        return entry.url
