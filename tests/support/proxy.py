"""A proxy on loopback that records all that it is sent, and passes on only the requests for the ports it is given."""

import re
import socket
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer


class Proxy:
    def __init__(self):
        self.ports, self.requests = set(), []
        proxy = self

        class Handler(StreamRequestHandler):
            def handle(self):
                line = self.rfile.readline().decode()
                proxy.requests.append(line)
                target = re.match(r"POST http://127\.0\.0\.1:(\d+)(.*)", line, re.DOTALL)
                if not target or int(target[1]) not in proxy.ports:
                    return self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                headers = b"".join(iter(self.rfile.readline, b"\r\n"))
                body = self.rfile.read(int(re.search(rb"(?i)content-length: (\d+)", headers)[1]))
                headers = re.sub(rb"(?im)^connection:.*\n", b"", headers) + b"Connection: close\r\n\r\n"
                with socket.create_connection(("127.0.0.1", int(target[1]))) as server:
                    server.sendall(f"POST {target[2]}".encode() + headers + body)
                    self.wfile.write(server.makefile("rb").read())

        self._server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def passes(self, url):
        self.ports.add(_port(url))

    def ports_asked_for(self):
        return {_port(line) for line in self.requests}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def _port(text):
    return int(found[1]) if (found := re.search(r"127\.0\.0\.1:(\d+)", text)) else text
