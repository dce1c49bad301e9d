"""HTTP with retries, and its failures as our own errors."""

import contextlib
from collections.abc import Iterator

import requests
import urllib3
from requests.adapters import HTTPAdapter, Retry

from tf_factory.model.errors import NetworkError, Unreachable

TIMEOUT = (10, 60)
BUSY = (429, 500, 502, 503, 504)  # answers that may well be different a moment later


def retrying_session(connect: int = 2) -> requests.Session:
    """`connect` is how often to try again where the server cannot be reached at all."""
    session = requests.Session()
    retries = Retry(total=4, connect=connect, backoff_factor=0.3, status_forcelist=BUSY, raise_on_status=False)
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retries))
    return session


@contextlib.contextmanager
def network_errors(job: str, setting: str = "pip's index-url") -> Iterator[None]:
    try:
        yield
    except requests.HTTPError as error:
        status = error.response.status_code
        advice = f". Check the credentials in {setting}" if status in (401, 403) else ""
        raise NetworkError(f"cannot {job}: the server answered {status}{advice}") from error
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        # The client's own text is a nest of reprs, and may hold a signed address.
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        kind = Unreachable if isinstance(error, requests.ConnectionError) else NetworkError
        raise kind(
            f"cannot {job}: the network connection failed ({cause}). Check the network, the proxy and {setting}"
        ) from error
