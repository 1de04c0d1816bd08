"""Counts the bytes between a tool and a server."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Meter:
    """A TCP relay, for the rest of the process. Give the tool `url` in place of the server's."""

    def __init__(self, server_url: str) -> None:
        self.bytes = 0
        self._lock = threading.Lock()
        self._server = urlsplit(server_url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = server_url.replace(f":{self._server.port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            server = socket.create_connection((self._server.hostname, self._server.port))
            for ends in (client, server), (server, client):
                threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, sender: socket.socket, receiver: socket.socket) -> None:
        with suppress(OSError):
            receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := sender.recv(1 << 16):
                with self._lock:
                    self.bytes += len(chunk)
                receiver.sendall(chunk)
            receiver.shutdown(socket.SHUT_WR)
