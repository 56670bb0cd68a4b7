"""A TCP relay that can cut podvisa off from the API server."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, url):
        host, port = url.removeprefix("https://").split(":")
        self.target, self.sockets, self.mode = (host, int(port)), [], "open"
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def set(self, mode):
        """`silent` swallows every byte, as a firewall does. `reset` closes every connection."""
        self.mode = mode
        while mode != "silent" and self.sockets:
            with suppress(OSError):
                self.sockets.pop().shutdown(socket.SHUT_RDWR)

    def accept(self):
        while True:
            near = self.listener.accept()[0]
            if self.mode == "reset":
                near.close()
                continue
            with suppress(OSError):
                far = socket.create_connection(self.target)
                self.sockets += [near, far]
                for source, sink in [(near, far), (far, near)]:
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.pump, args=(source, sink), daemon=True).start()

    def pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.mode == "open":
                    sink.sendall(data)
            if self.mode == "open":
                sink.shutdown(socket.SHUT_RDWR)
