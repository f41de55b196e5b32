"""A request that asks to upgrade to anything but a WebSocket is answered as if it had not asked.

Java's default client and `curl --http2` ask for HTTP/2 so. The parser takes whatever follows such
headers for the other protocol, and uvicorn would then lose the request's body.
"""

import sys

from httptools import HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class DecliningUpgrades(HttpToolsProtocol):
    _body_starts: int | None = None
    """In the bytes that were last parsed, if they held the headers of a declined upgrade."""

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        while self._body_starts is not None:
            data, self._body_starts = self._plain_head() + data[self._body_starts :], None
            self.parser = HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does.
            super().data_received(data)

    def _should_upgrade(self) -> bool:
        """For any upgrade, uvicorn then starts no request, and calls the method below."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def handle_websocket_upgrade(self) -> None:
        """uvicorn calls this within the parser's exception, which says where the body starts."""
        if super()._should_upgrade():
            super().handle_websocket_upgrade()
            return
        stop = sys.exception()
        assert isinstance(stop, HttpParserUpgrade)
        [self._body_starts] = stop.args

    def _plain_head(self) -> bytes:
        """The request line and the headers again, less `Upgrade`."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        headers = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([b"%b %b HTTP/%b" % (method, self.url, version), *headers, b"", b""])
