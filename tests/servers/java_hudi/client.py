"""Lets Python scripts use the server, as tests/servers/src/java.rs lets Rust tests."""

import functools
import json
import os
import socket
import subprocess
from typing import Any

from scripts.fetch import hudi_python


class JavaError(Exception):
    """Java Hudi refused or failed."""


class JavaClient:
    """One release: the server that LAKEWRIGHT_JAVA_PORTS names, or else one that ends with this process."""

    def __init__(self, release: str) -> None:
        running = os.environ.get("LAKEWRIGHT_JAVA_PORTS", "")
        port = dict(entry.split("=") for entry in running.split(",") if entry).get(release)
        if port is None:
            command = [hudi_python(release), "-m", "tests.servers.java_hudi.server", release]
            self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            assert self._server.stdout is not None
            port = self._server.stdout.readline()
        self._port = int(port)

    def call(self, method: str, **arguments: Any) -> Any:
        """Calls a method of `server.JavaHudi`. Paths are passed as text."""
        request = json.dumps({"method": method, "arguments": arguments}, default=str)
        with socket.create_connection(("127.0.0.1", self._port)) as connection:
            connection.sendall(request.encode() + b"\n")
            reply = json.loads(connection.makefile().readline())
        if "error" in reply:
            raise JavaError(reply["error"])
        return reply["result"]


@functools.cache
def java_hudi(release: str) -> JavaClient:
    return JavaClient(release)
