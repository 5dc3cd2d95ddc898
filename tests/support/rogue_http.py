"""The HTTP face of `rogue`, served from threads of the test's own process."""

import contextlib
import json
import queue
import select
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .rogue import Exchange, line, text


class RogueHttp(ThreadingHTTPServer):
    def __init__(self, folder, transport):
        """`transport` is `json` or `sse` for streamable HTTP, or `old` for HTTP+SSE."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.streams, self.is_old = folder, transport == "sse", transport == "old"
        self.endpoint, self.unknown_session = "/messages?session=1", 404
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.session, self.requests, self.hang_ups = "first", [], []
        self.news, self.unsent = queue.Queue(), queue.Queue()
        self.intercept = lambda handler, message: False
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def begin(self, status, kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"content_type": kind, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        return True

    def event(self, data):
        opening, self.in_event = b"" if self.in_event else b"data: ", not data.endswith(b"\n")
        self.wfile.write(opening + data + (b"" if self.in_event else b"\n"))

    def hold(self, news=None):
        """Stay open, passing on the news, until the client hangs up."""
        while not select.select([self.connection], [], [], 0.02)[0]:
            if news is not None and not news.empty():
                self.event(news.get())

    def note(self):
        self.in_event = False
        self.server.requests.append((self.command, self.path, self.headers))

    def do_DELETE(self):
        self.note()
        self.begin(200)

    def do_GET(self):
        self.note()
        self.begin(200, "text/event-stream")
        if self.server.is_old:
            self.wfile.write(f"event: endpoint\ndata: {self.server.endpoint}\n\n".encode())
        self.hold(self.server.unsent if "last-event-id" in self.headers else self.server.news)

    def do_POST(self):
        self.note()
        body = self.rfile.read(length := int(self.headers["content-length"]))
        if len(body) < length:  # The client hung up after the headers, as it may when it stops.
            return None
        server, message = self.server, json.loads(body)
        if self.headers.get("mcp-session-id", server.session) != server.session:
            return self.begin(server.unknown_session)
        if server.is_old:
            if self.begin(202 if self.path == server.endpoint else 405) and self.path != "/mcp":
                Exchange(server.folder, message, server.news.put, server.news.put).run()
            return None
        method = message.get("method")
        streams = server.streams or method == "subscriptions/listen"
        write = self.event if streams else self.wfile.write
        exchange = Exchange(server.folder, message, write, server.news.put)
        do = exchange.params.get("arguments", {}).get("do")
        if server.intercept(self, message):
            return None
        if method is None or exchange.id is None:
            exchange.run()
            return self.begin(202)
        session = {"mcp_session_id": server.session} if method == "initialize" else {}
        self.begin(200, "text/event-stream" if streams else "application/json", **session)
        if do == "break_off":
            server.unsent.put(line(id=exchange.id, result=text("resumed")))
            return self.wfile.write(b"id: 7\nretry: 10\ndata:\n\n")
        if do != "die":
            exchange.run()
        if do == "hang" or method == "subscriptions/listen":
            self.hold(None if do else server.news)
            server.hang_ups.append(method)
        return None
