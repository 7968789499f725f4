"""A mock of the Hugging Face Hub on loopback. It serves the folders OWNER/NAME below its own."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "c0ffee" * 6 + "abcd"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        api, name, rest = re.fullmatch(r"(/api/models)?/([^/]+/[^/]+)/?(.*)", path).groups()
        if not (folder := self.server.folder / name).is_dir():
            return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
        if not api:
            data = files[rest.split("/", 2)[2]]
            return self.answer(200, data, {"ETag": hashlib.sha1(data).hexdigest()})
        if rest.startswith("tree/"):
            found = [
                {
                    "type": "file",
                    "path": key,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for key, data in files.items()
            ]
        else:
            found = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": key} for key in files]}
        return self.answer(200, json.dumps(found).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for key, value in (
            headers | {"X-Repo-Commit": COMMIT, "Content-Length": len(body)}
        ).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


class HubServer(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder / "served"
        self.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(folder / "home"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
