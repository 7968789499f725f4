"""Stands in for ssh and rsync, and notes in a file what it was asked.

Asked for a tunnel, it leads that port of loopback to the one that $TUNNEL_END names.
"""

import os
import select
import socket
import socketserver
import sys
from contextlib import suppress
from pathlib import Path


class Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        end = "127.0.0.1", int(os.environ["TUNNEL_END"])
        with suppress(OSError), socket.create_connection(end) as server:
            other = {self.request: server, server: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)


if __name__ == "__main__":
    _, log, *words = sys.argv
    with Path(log).open("a", buffering=1) as file:
        print(*words, file=file)
        if "-L" in words:
            port = int(words[words.index("-L") + 1].partition(":")[0])
            socketserver.ThreadingTCPServer.allow_reuse_address = True
            with socketserver.ThreadingTCPServer(("127.0.0.1", port), Tunnel) as tunnel:
                print("the tunnel is open", file=file)
                tunnel.serve_forever()
