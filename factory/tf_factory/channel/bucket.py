"""A channel in S3-compatible storage. There is no lock: each write holds only if nobody else has written since."""

import contextlib
import mimetypes
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import botocore.exceptions

from tf_factory.channel.store import ALWAYS_ASK, SETTLING_SECONDS, Change, Conflict, Store
from tf_factory.model.errors import InputError, NetworkError
from tf_factory.system import logs, progress

_UPLOADS_AT_ONCE = 4
_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict")


class Bucket(Store):
    def __init__(self, address: str) -> None:
        self._bucket, _, prefix = address.removeprefix("s3://").partition("/")
        if not self._bucket or "@" in self._bucket:
            raise InputError("write s3://BUCKET/PREFIX; the endpoint and credentials come from AWS's usual settings")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.name = address.rstrip("/")
        self._versions: dict[str, str | None] = {}  # of each document as it was read
        with self._errors("open"):
            session = boto3.Session()
            unsigned = (
                None if session.get_credentials() else botocore.config.Config(signature_version=botocore.UNSIGNED)
            )
            self._client = session.client("s3", config=unsigned)

    @contextlib.contextmanager
    def _errors(self, job: str) -> Iterator[None]:
        try:
            yield
        except (botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError, ValueError) as error:
            if isinstance(error, botocore.exceptions.ClientError) and error.response["Error"]["Code"] in _CONFLICTS:
                raise Conflict(f"{self.name} keeps being changed by another job") from error
            raise NetworkError(f"cannot {job} {self.name}: {logs.scrubbed(str(error))}") from error

    def _get(self, path: str) -> Any:
        try:
            return self._client.get_object(Bucket=self._bucket, Key=self._prefix + path)
        except self._client.exceptions.NoSuchKey:
            return None

    def forget(self) -> None:
        self._versions.clear()

    def read(self, path: str) -> bytes | None:
        with self._errors(f"read {path} in"):
            found = self._get(path)
            self._versions[path] = found and found["ETag"]
            return bytes(found["Body"].read()) if found else None

    def fetch(self, path: str, target: Path) -> Path | None:
        with self._errors(f"download {path} from"):
            if not (found := self._get(path)):
                return None
            with target.open("wb") as output:
                shutil.copyfileobj(found["Body"], output, 1 << 20)
        return target

    def apply(self, change: Change) -> None:
        with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
            list(pool.map(self._upload, change.packages, change.packages.values()))
        for number, step in enumerate(change.steps):
            time.sleep(SETTLING_SECONDS if number else 0)
            for path, content in step.items():
                with self._errors(f"write {path} to"):
                    if content is None:
                        self._client.delete_object(Bucket=self._bucket, Key=self._prefix + path)
                    else:
                        self._versions[path] = self._put(path, content, self._versions[path], ALWAYS_ASK)

    def _upload(self, path: str, file: Path) -> None:
        with self._errors(f"upload {path} to"), progress.step(f"Upload {path}"), file.open("rb") as content:
            self._put(path, content, None, "max-age=31536000, immutable")

    def _put(self, path: str, content: Any, version: str | None, caching: str) -> str:
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        kind, packing = mimetypes.guess_type(path)
        written = self._client.put_object(
            Bucket=self._bucket, Key=self._prefix + path, Body=content, CacheControl=caching,
            ContentType=kind if kind and not packing else "application/octet-stream", **condition,
        )  # fmt: skip
        return str(written["ETag"])
