"""The package index, through its simple API, with each project's file list cached."""

import contextlib
import functools
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from tf_factory.model import wheel_names
from tf_factory.model.errors import FactoryError, NetworkError
from tf_factory.system import settings, storage

if TYPE_CHECKING:
    import requests

FRESH_SECONDS = 600
TIMEOUT = (10, 60)


@dataclass(frozen=True)
class WheelFile:
    filename: str
    sha256: str
    local: Path | None = None  # set for a wheel that the user gave

    def pin(self) -> dict[str, str]:
        return {"filename": self.filename, "sha256": self.sha256}


class Index:
    def __init__(self, refresh: bool = False) -> None:
        self.refresh = refresh  # whether answers from earlier runs are to be asked for again
        self.unreachable = False  # as planning found it, which then does not try again
        self._url = settings.pip_index_url()
        self._pages: dict[str, dict[str, Any]] = {}

    @functools.cached_property
    def session(self) -> "requests.Session":
        import requests

        index = urlsplit(self._url or "")

        def only_to_the_index(request: requests.PreparedRequest) -> requests.PreparedRequest:
            target = urlsplit(request.url or "")
            if (target.scheme, target.hostname, target.port) == (index.scheme, index.hostname, index.port):
                request.prepare_auth((unquote(index.username or ""), unquote(index.password or "")))
            return request

        session = retrying_session()
        session.auth = only_to_the_index if index.username else None
        return session

    def _page_file(self, project: str) -> Path:
        return storage.cache("downloads", "index") / f"{project}-{storage.value_digest(self._url)[:12]}.json"

    def cached_files(self, project: str, max_age: float = float("inf")) -> dict[str, Any] | None:
        page = self._pages.get(project) or storage.read_cached_json(self._page_file(project))
        if not page or (project not in self._pages and time.time() - page["time"] > max_age):
            return None
        return dict(page["files"])

    def files(self, project: str, max_age: float = FRESH_SECONDS) -> dict[str, Any]:
        """A project's wheels by file name, each with its sha256, url, requires_python and whether it is yanked."""
        if (cached := self.cached_files(project, 0 if self.refresh else max_age)) is not None:
            return cached
        import pypi_simple

        endpoint = settings.without_credentials(self._url or pypi_simple.PYPI_SIMPLE_ENDPOINT)
        client = pypi_simple.PyPISimple(endpoint, session=self.session)
        with network_errors(f"look up {project} on the package index"):
            try:
                packages = client.get_project_page(project, timeout=TIMEOUT).packages
            except pypi_simple.NoSuchProjectError:
                packages = []
            except ValueError as error:
                raise NetworkError(f"the package index sent no usable page for {project}: {error}") from error
        files = {
            package.filename: {
                "sha256": digest if re.fullmatch(r"[0-9a-f]{64}", digest := package.digests.get("sha256", "")) else "",
                "url": package.url,
                "requires_python": package.requires_python,
                "yanked": package.is_yanked,
            }
            for package in packages
            if wheel_names.parse(package.filename)
        }
        self._pages[project] = {"time": time.time(), "files": files}
        storage.write_json(self._page_file(project), self._pages[project])
        return files

    @contextlib.contextmanager
    def forgetting_on_failure(self, filename: str) -> Iterator[None]:
        """A wrong hash or a dead address may be mended on the index, so the next run asks it again."""
        try:
            yield
        except FactoryError:
            if name := wheel_names.parse(filename):
                self._page_file(name.project).unlink(missing_ok=True)
            raise

    def url(self, filename: str) -> str:
        name = wheel_names.parse(filename)
        entry = name and (self.files(name.project).get(filename) or self.files(name.project, 0).get(filename))
        if not entry:
            raise NetworkError(f"the package index does not have {filename}")
        return str(entry["url"])


def retrying_session() -> "requests.Session":
    import requests
    from requests.adapters import HTTPAdapter, Retry

    session = requests.Session()
    retries = Retry(total=4, connect=2, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retries))
    return session


@contextlib.contextmanager
def network_errors(job: str, setting: str = "pip's index-url") -> Iterator[None]:
    import remotezip
    import requests
    import urllib3

    try:
        yield
    except requests.HTTPError as error:
        raise NetworkError(f"cannot {job}: the server answered {error.response.status_code}") from error
    except (requests.RequestException, urllib3.exceptions.HTTPError, remotezip.RemoteIOError) as error:
        # The client's own text is a nest of reprs, and may hold a signed address.
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        raise NetworkError(
            f"cannot {job}: the network connection failed ({cause}). Check the network, the proxy and {setting}"
        ) from error
