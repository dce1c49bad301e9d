"""Servers on loopback that a channel is pushed to or served by."""

import contextlib
import http.server
import json
import socket
import subprocess
import threading
import time

import boto3
import botocore.config
import botocore.exceptions
from tf_factory.system import tools

from tests.support.factory import COMMAND

KEYS = {"AWS_ACCESS_KEY_ID": "publisher", "AWS_SECRET_ACCESS_KEY": "a-secret-of-the-tests"}


@contextlib.contextmanager
def serving(channel):
    """`tf-factory channel serve`. Yields its address."""
    command = [*COMMAND, "channel", "serve", "--channel", channel, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def _free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def object_storage(folder):
    """SeaweedFS with the bucket `channels`, which anyone may read. Yields its address."""
    identities = [
        {"name": "anonymous", "actions": ["Read", "List"]},
        {
            "name": "publisher",
            "credentials": [{"accessKey": KEYS["AWS_ACCESS_KEY_ID"], "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"]}],
            "actions": ["Admin", "Read", "List", "Write"],
        },
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [tools.prefix(["seaweedfs"]) / "bin" / "weed", "server", "-s3", "-s3.config=s3.json", "-dir=."]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=256", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in ports.items())]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            once = botocore.config.Config(retries={"total_max_attempts": 1})
            client = boto3.client("s3", endpoint_url=url, config=once, **{k.lower(): v for k, v in KEYS.items()})
            for _ in range(300):
                assert server.poll() is None, (folder / "log").read_text()[-3000:]
                with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                    client.create_bucket(Bucket="channels")
                    break
                time.sleep(0.2)
            yield url
        finally:
            server.kill()


@contextlib.contextmanager
def anaconda_api(token):
    """A stand-in for the calls that anaconda-client makes to upload. Yields its address and the files, in order."""
    files, staged = {}, {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            verb, name = self.path.split("/")[1], "/".join(self.path.split("/")[-2:])
            if verb == "storage":
                staged[name]["form"] = body
                return self.answer(201)
            if self.command != "HEAD" and self.headers.get("Authorization") != f"token {token}":
                return self.answer(401, error="Authorization token is no longer valid")
            if verb == "stage":
                staged[name] = json.loads(body)
                return self.answer(200, post_url=f"{url}/storage/{name}", form_data={}, dist_id=name)
            if verb == "commit":
                files[name] = staged[name]
            self.answer(404 if verb == "dist" and name not in files else 200, login="team", package_types=["conda"])

        do_GET = do_HEAD = do_PATCH = do_POST

        def answer(self, status, **document):
            content = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content * (self.command != "HEAD"))

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield url, files
        server.shutdown()
