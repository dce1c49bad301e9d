"""Gives Bazel's downloads the user's credentials and certificates, or a folder that stands in for the network."""

import hashlib
import os
import re
import ssl
import struct
import subprocess
from pathlib import Path

from toolchain import fail

_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_PASSWORD = "public"  # Java wants one, though the file holds no secret.


def folder() -> Path | None:
    return Path(named) if (named := os.environ.get("TF_FACTORY_DOWNLOADS")) else None


def is_filling() -> bool:
    return bool(os.environ.get("TF_FACTORY_FETCH_ONLY"))


def prepare(private: Path) -> None:
    """It moves the home folder, so that nobody's own .bazelrc is read. Their .netrc still is."""
    netrc = Path(os.environ.pop("NETRC", "") or Path.home() / ".netrc")  # Bazel fails if that names no file.
    if netrc.is_file():
        (private / ".netrc").symlink_to(netrc.absolute())
    for name in ("PIP_NO_INDEX", "PIP_NO_DEPENDENCIES", "PIP_IGNORE_INSTALLED", "PIP_NO_BUILD_ISOLATION"):
        os.environ.pop(name, None)  # conda-build sets these.
    if index := os.environ.get("TF_FACTORY_PIP_INDEX_URL"):
        os.environ["PIP_INDEX_URL"] = index
    # Bazel's rules for Python would otherwise hide pip's variables from it.
    os.environ |= {"HOME": str(private), "RULES_PYTHON_PIP_ISOLATED": "0"}


def java_options(private: Path) -> list[str]:
    """Java ignores the machine's certificates and the usual variables, so they go into a store in its own form."""
    bundles = (Path(each) for each in (*map(os.environ.get, _BUNDLES), *_SYSTEM_BUNDLES) if each)
    texts = (
        text for each in bundles if each.is_file() for text in _CERTIFICATE.findall(each.read_text(errors="replace"))
    )
    if not (certificates := sorted(set(map(ssl.PEM_cert_to_DER_cert, texts)))):
        return []
    store = struct.pack(">III", 0xFEEDFEED, 2, len(certificates))
    for number, certificate in enumerate(certificates):
        store += struct.pack(">IH6sQH5sI", 2, 6, b"%06d" % number, 0, 5, b"X.509", len(certificate)) + certificate
    seal = hashlib.sha1(_PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite" + store).digest()
    (private / "certificates.jks").write_bytes(store + seal)
    settings = {"": private / "certificates.jks", "Type": "JKS", "Password": _PASSWORD}
    return [f"--host_jvm_args=-Djavax.net.ssl.trustStore{name}={value}" for name, value in settings.items()]


def supply_wheels(tree: Path, python: str, interpreter: str) -> None:
    """From 2.14 on, Bazel runs pip, whose downloads do not pass through Bazel's own cache."""
    lock = tree / f"requirements_lock_{python.replace('.', '_')}.txt"
    if not (downloads := folder()) or not lock.exists():
        return
    wheels = downloads / "bazel-wheels"
    command = [interpreter, "-m", "pip", "download", "--quiet", "--no-deps", "-r", str(lock), "--dest", str(wheels)]
    if is_filling() and subprocess.run(command, check=False).returncode:
        fail(f"pip cannot download what {lock.name} lists")
    os.environ |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
