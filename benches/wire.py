"""A relay between a tool and a server, which counts bytes and can stand for a slow link."""

import queue
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

CHUNK_BYTES = 1 << 16
# Of one direction of one connection. This is more than a slow link holds in flight.
QUEUED_CHUNKS = 16


@dataclass(frozen=True)
class Link:
    round_trip_seconds: float
    # In each direction, shared by all connections to the server.
    bytes_per_second: float


SLOW_LINK = Link(round_trip_seconds=0.020, bytes_per_second=100e6 / 8)


class Relay:
    """Runs for the rest of the process. Give the tool `url` in place of the server's."""

    def __init__(self, server_url: str, link: Link | None = None) -> None:
        self.bytes = 0
        self._link = link
        self._busy_until = [0.0, 0.0]
        self._lock = threading.Lock()
        self._server = urlsplit(server_url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = server_url.replace(f":{self._server.port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            server = socket.create_connection((self._server.hostname, self._server.port))
            for direction, (sender, receiver) in enumerate([(client, server), (server, client)]):
                in_flight: queue.Queue[tuple[float, bytes]] = queue.Queue(QUEUED_CHUNKS)
                threading.Thread(target=self._take, args=(sender, direction, in_flight), daemon=True).start()
                threading.Thread(target=self._deliver, args=(receiver, in_flight), daemon=True).start()

    def _take(self, sender: socket.socket, direction: int, in_flight: queue.Queue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while chunk := sender.recv(CHUNK_BYTES):
                in_flight.put((self._arrival(direction, len(chunk)), chunk))
        in_flight.put((0, b""))

    def _arrival(self, direction: int, size: int) -> float:
        with self._lock:
            self.bytes += size
            if not self._link:
                return 0
            sent = max(time.monotonic(), self._busy_until[direction]) + size / self._link.bytes_per_second
            self._busy_until[direction] = sent
            return sent + self._link.round_trip_seconds / 2

    def _deliver(self, receiver: socket.socket, in_flight: queue.Queue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for arrival, chunk in iter(in_flight.get, (0, b"")):
                if (wait := arrival - time.monotonic()) > 0:
                    time.sleep(wait)
                receiver.sendall(chunk)
            receiver.shutdown(socket.SHUT_WR)
