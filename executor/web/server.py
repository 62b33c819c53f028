"""Serves a folder to this machine's browsers, and to no others."""

from __future__ import annotations

import io
import sys
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, BinaryIO

_LOOPBACK = "127.0.0.1"
# A system's own table may call JavaScript plain text, which a browser refuses to import.
_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".json": "application/json", ".html": "text/html"}


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self) -> io.BytesIO | BinaryIO | None:
        # Another name means a page elsewhere that has pointed its own name at this machine.
        if self.headers.get("Host", "").partition(":")[0].lower() not in ("localhost", _LOOPBACK):
            self.send_error(HTTPStatus.FORBIDDEN, "Use localhost")
            return None
        del self.headers["If-Modified-Since"]  # it counts whole seconds, and would miss a quick second export
        return super().send_head()

    def list_directory(self, path: Any) -> None:
        self.send_error(HTTPStatus.NOT_FOUND)

    def guess_type(self, path: Any) -> str:
        return _TYPES.get(Path(path).suffix) or super().guess_type(path)

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not worth the terminal."""


class Server(ThreadingHTTPServer):
    """Listens once it is made. Port 0 takes any free one."""

    def __init__(self, folder: Path, port: int) -> None:
        super().__init__((_LOOPBACK, port), partial(_Handler, directory=str(folder)))
        self.url = f"http://{_LOOPBACK}:{self.server_port}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a page that was closed mid-download
            super().handle_error(request, client_address)
