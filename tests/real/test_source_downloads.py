"""What a compile fetches and checks before it starts, with real Bazel and loopback servers."""

import base64
import hashlib
import http.server
import io
import shutil
import ssl
import tarfile
import threading

import pytest
from tf_factory.stages.build.builders import CONDA_BUILD
from tf_factory.system import storage, tools

from tests.support.clients import run
from tests.support.factory import factory, statuses, verifications
from tests.support.wheels import make_wheel
from tests.support.workspaces import edit, small_workspace

pytestmark = pytest.mark.real
AXES = ["--tensorflow", "2.14.1", "--python", "3.10", "--cuda", "none"]


@pytest.fixture
def serve():
    """Starts a server that gives one archive for every address, and notes who asked."""
    servers = []

    def start(name, context=None):
        content, asked = io.BytesIO(), []
        with tarfile.open(fileobj=content, mode="w") as archive:
            archive.addfile(tarfile.TarInfo(name))

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append((self.path, self.headers.get("Authorization")))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(content.getvalue())

            do_CONNECT = do_GET

        servers.append(server := http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.socket = context.wrap_socket(server.socket, server_side=True) if context else server.socket
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.asked, server.sha256 = asked, hashlib.sha256(content.getvalue()).hexdigest()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def downloading(workspace, archives):
    """Makes the wheel depend on each archive, which is given by its name, address and server."""
    with (workspace / "WORKSPACE").open("a") as rules:
        rules.write('load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")\n')
        for name, (url, server) in archives.items():
            given = {
                "name": name,
                "url": url,
                "sha256": server.sha256,
                "build_file_content": f"exports_files(['{name}'])",
            }
            rules.write(f"http_archive({', '.join(f'{key} = {value!r}' for key, value in given.items())})\n")
    labels = [f"@{name}//:{name}" for name in archives]
    edit(workspace / "tensorflow" / "BUILD", 'name = "generated",', f'name = "generated", srcs = {labels},')


def test_downloads_honour_the_users_settings_and_the_folder_then_serves_with_no_network(serve, index, tmp_path):
    openssl = tools.prefix(CONDA_BUILD.tool) / "bin" / "openssl"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(
        openssl,
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        "-keyout",
        "key",
        "-out",
        "cert",
        cwd=tmp_path,
    )
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "cert", tmp_path / "key")
    private, proxy, workspace = serve("private", context), serve("far"), small_workspace(tmp_path / "workspace")
    downloading(
        workspace,
        {
            "private": (f"https://127.0.0.1:{private.server_port}/a.tar", private),
            "far": ("http://far.test/a.tar", proxy),
        },
    )
    (home := tmp_path / "home").mkdir()
    (home / ".netrc").write_text("machine 127.0.0.1 login me password hunter2")
    make_wheel(index.folder, "2.14.1", "3.10")
    users = {
        "NETRC": str(home / ".netrc"),
        "CURL_CA_BUNDLE": str(tmp_path / "cert"),
        "http_proxy": f"http://127.0.0.1:{proxy.server_port}",
        "no_proxy": "127.0.0.1",
    }
    result = factory("fetch", *AXES, "--source", workspace, "--out", tmp_path / "carried", env=users)
    assert list(statuses(result).values()) == ["fetched"] and "Bazel builds" not in result.stderr
    assert private.asked == [("/a.tar", "Basic " + base64.b64encode(b"me:hunter2").decode())]
    assert [path for path, _ in proxy.asked] == ["http://far.test/a.tar"]

    # The other machine has an empty cache, and each of its requests would go to the proxy.
    moved, before = shutil.move(tmp_path / "carried", tmp_path / "stick"), len(index.requests)
    cut_off = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), users["http_proxy"])
    cut_off |= {
        "no_proxy": "",
        "NO_PROXY": "",
        "TF_FACTORY_CACHE": str(tmp_path / "empty"),
        "TF_FACTORY_DOWNLOADS": str(moved),
    }
    options = ["--source", workspace, "--from-source", "--consumers", "c", "--channel", tmp_path / "channel"]
    try:
        factory("build", *AXES, *options, env=cut_off)
    finally:
        shutil.rmtree(tmp_path / "empty", ignore_errors=True)
        shutil.rmtree(moved)
    assert [each.level for each in verifications(tmp_path / "channel").values()] == ["installed"]
    assert (len(private.asked), len(proxy.asked), len(index.requests)) == (1, 1, before)


def test_a_wheel_that_would_get_another_name_fails_before_anything_is_compiled(tmp_path):
    workspace = small_workspace(tmp_path / "workspace")
    edit(workspace / "tensorflow/tools/pip_package/BUILD", "tensorflow-2.14.1-", "tensorflow-2.19.1.dev0+selfbuilt-")
    # conda-build complains of this file too, and that must not pass for the cause.
    (storage.cache("work", "compiled", "linux-64") / "cut-short-1-0.conda").touch()
    options = ["--tensorflow", "2.19.1", *AXES[2:], "--compiler", "gcc 14", "--source", workspace, "--from-source"]
    said = factory("build", *options, "--channel", tmp_path / "channel", status=1).stderr
    assert "the wheel would be tensorflow-2.19.1.dev0+selfbuilt-" in said and "Bazel builds" not in said, said
