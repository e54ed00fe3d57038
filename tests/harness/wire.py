import http.client
import json
import socket


class Wire:
    """One connection, for requests that no client library would send."""

    def __init__(self, node):
        self.socket = socket.create_connection(("127.0.0.1", node.port), timeout=60)
        self._file = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data if isinstance(data, bytes) else data.encode())
        return self

    def read(self):
        """The next response's status, headers and JSON."""
        status = int(self._file.readline().split()[1])
        headers = http.client.parse_headers(self._file)
        body = self._file.read(int(headers.get("content-length", 0)))
        return status, headers, json.loads(body) if body else None

    def is_closed(self):
        """Waits for the server to close it, or to send more."""
        return self._file.read(1) == b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()


def get(target, headers="", version="1.1"):
    return f"GET {target} HTTP/{version}\r\nHost: test\r\n{headers}\r\n".encode()


def post(target, body, headers=""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return (
        f"POST {target} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode()
        + body
    )
