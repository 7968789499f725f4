"""A proxy on loopback, before the real S3 server, that can be made to fail."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class FlakyStore(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), Connection)
        self.target = ("127.0.0.1", int(endpoint.rpartition(":")[2]))
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.mode = "up"
        self.failures = 0
        self.trap, self.sprung = None, threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut_upload(self, part_of_key, then):
        """Lets the next upload of such a key begin, and calls `then` in the middle of it."""
        self.sprung.clear()
        self.trap = part_of_key.encode(), then


class Connection(socketserver.BaseRequestHandler):
    def handle(self):
        store, client, caught = self.server, self.request, None
        with suppress(OSError), socket.create_connection(store.target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                (ready, *_), _, _ = select.select([client, server], [], [])
                if not (data := ready.recv(2**16)):
                    return
                if store.mode != "up":
                    store.failures += 1
                    if store.mode == "503" and ready is client:
                        head = b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: %d"
                        client.sendall(head % len(SLOW_DOWN) + b"\r\n\r\n" + SLOW_DOWN)
                    return
                (server if ready is client else client).sendall(data)
                if caught and ready is client:
                    caught()
                    store.sprung.set()
                    return
                first_line = data.partition(b"\r\n")[0]
                if (trap := store.trap) and first_line.startswith(b"PUT") and trap[0] in first_line:
                    store.trap, caught = None, trap[1]
