"""uvicorn's HTTP on httptools, which is several times quicker than on h11, and lacks its limits."""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD = 64 * 1024


class BoundedProtocol(HttpToolsProtocol):
    """Reads one request at a time, whose headers have a limit, and never changes protocol."""

    _head_size = 0
    """Bytes since the last whole head or piece of a body."""

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._head_size += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # The parser has stopped before the body. Java's client asks for HTTP/2 with a POST.
            again = self._head_without_upgrade() + data[upgrade.args[0] :]
            self.parser = httptools.HttpRequestParser(self)  # The old one may have seen "close".
            self.data_received(again)
        except httptools.HttpParserError:  # The parser refuses all that follows, too.
            self._give_up("The request is not valid HTTP.")
        else:
            if self._head_size > _MAX_HEAD:
                self.send_400_response(f"The headers are over {_MAX_HEAD >> 10} KiB. Send fewer.")

    def _give_up(self, cause: str) -> None:
        if self._is_answering() and not self.cycle.more_body:
            self.cycle.keep_alive = False  # The request before it still gets its reply.
        else:
            self.send_400_response(cause)

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)
        headers = [b"%b: %b" % pair for pair in self.headers if pair[0] != b"upgrade"]
        return b"\r\n".join([start, *headers, b"", b""])

    def on_headers_complete(self) -> None:
        self._head_size = 0
        # uvicorn would queue any number of pipelined requests. HTTP has their client send again.
        if self._is_answering() or self.parser.get_method() == b"CONNECT":
            raise httptools.HttpParserError
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.headers = []  # Trailers would be added to the request's headers.

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
