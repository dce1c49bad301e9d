"""The logs of failed jobs. People attach them to reports, so nothing private is kept in them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from tf_factory.system import storage

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|_KEY|AUTH", re.IGNORECASE)
_SHORTEST_SECRET = 6  # Shorter values are switches such as `1` and `true`.
# This matches an address's user and password, conda's /t/TOKEN/, and a signed query.
_IN_ADDRESSES = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=/t/)[\w-]{8,}(?=/)|(?<=\?)[\w%.-]+=[^\s'\"]+")


def scrubbed(text: str, environment: Mapping[str, str] = os.environ) -> str:
    secrets = [value for name, value in environment.items() if _SECRET_NAME.search(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    if home := environment.get("HOME", "").rstrip("/"):
        text = re.sub(rf"(?:(?<![\w.-])|(?<=-[A-Z])){re.escape(home)}(?![\w-])", "~", text)
    return _IN_ADDRESSES.sub("***", text)


def has_credentials(text: str) -> bool:
    """The user name in an SSH address does not count as a credential."""
    return bool(_IN_ADDRESSES.search(re.sub(r"ssh://\w+@", "", text)))


def keep(text: str, name: str) -> Path:
    path = storage.cache("work", "logs") / f"{name}.log"
    with storage.replacing(path) as partial:
        partial.write_text(scrubbed(text), encoding="utf-8")
    return path
