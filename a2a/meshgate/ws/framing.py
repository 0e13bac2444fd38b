"""WebSocket frames (RFC 6455 §5), to and from bytes. There is no I/O here.

`websockets` does the work. It is several times as fast as wsproto, which is beneath simple-websocket,
and it refuses a frame that is too big by its header.
"""

from typing import cast

from websockets.frames import Close, CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side

TEXT, BINARY, CONT = Opcode.TEXT, Opcode.BINARY, Opcode.CONT
PING, PONG, CLOSE = Opcode.PING, Opcode.PONG, Opcode.CLOSE
_MAX_REASON_BYTES = 123

Ending = tuple[int, str]  # a close code and its reason


class Framing:
    """One socket's frame parser. `read` gives the messages, and notes in public fields what else came."""

    __slots__ = ("_kind", "_masked", "_parser", "_pieces", "fault", "got_pong", "peer_close", "pong")

    def __init__(self, *, client: bool, max_frame: int) -> None:
        self.got_pong = False
        self.pong = b""  # the answer to the last ping
        self.peer_close: Ending | None = None
        self.fault: Ending | None = None  # why no further message will be read
        self._parser = Protocol(Side.CLIENT if client else Side.SERVER, max_size=max_frame)
        self._masked = client
        self._kind = TEXT
        self._pieces = bytearray()

    def read(self, data: bytes) -> list[str | bytes]:
        parser = self._parser
        parser.receive_data(data)
        parser.data_to_send()  # its own answers are dropped: ours wait their turn
        messages: list[str | bytes] = []
        for frame in cast(list[Frame], parser.events_received()):
            if frame.opcode in (TEXT, BINARY, CONT):
                self._collect(frame, messages)
            elif frame.opcode is PING:
                self.pong = Frame(PONG, frame.data).serialize(mask=self._masked)
            elif frame.opcode is PONG:
                self.got_pong = True
            elif parser.close_rcvd:
                self.peer_close = int(parser.close_rcvd.code), parser.close_rcvd.reason
        if parser.parser_exc and parser.close_sent:
            self.fault = self.fault or (int(parser.close_sent.code), parser.close_sent.reason)
        return messages

    def release(self) -> None:
        """After the last `read`. The parser refers to itself, and would keep a frame as garbage."""
        self._parser.parser.close()
        self._parser.parser_exc = None

    def text(self, data: bytes) -> bytes:
        return Frame(TEXT, data).serialize(mask=self._masked)

    def ping(self) -> bytes:
        return Frame(PING, b"").serialize(mask=self._masked)

    def close(self, code: int, reason: str) -> bytes:
        short = reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
        data = b"" if code == CloseCode.NO_STATUS_RCVD else Close(code, short).serialize()
        return Frame(CLOSE, data).serialize(mask=self._masked)

    def _collect(self, frame: Frame, messages: list[str | bytes]) -> None:
        data = frame.data
        if frame.opcode is not CONT:
            self._kind = frame.opcode
        if self._pieces or not frame.fin:
            self._pieces += data
            data = self._pieces
        if frame.fin:
            self._pieces = bytearray()
            try:
                if not self.fault:
                    messages.append(str(data, "utf-8") if self._kind is TEXT else bytes(data))
            except UnicodeDecodeError:
                self.fault = int(CloseCode.INVALID_DATA), "a text frame must be UTF-8"
