"""Passes a program's output on in whole lines.

mpiexec holds back a line that has no end yet, and joins it to whatever that rank writes next, on either stream.
"""

import contextlib
import os
import time
import tty


class Relay:
    def __init__(self, stream: int) -> None:
        self.stream, self.tail, self.is_open = stream, bytearray(), True
        self.written = 0.0  # when it last passed a line on
        # On a terminal a program flushes each line, so none is lost when it is killed.
        self._source, self.inlet = os.openpty() if os.isatty(stream) else os.pipe()
        if os.isatty(self.inlet):
            tty.setraw(self.inlet)
        os.set_blocking(self._source, False)

    def fileno(self) -> int:
        return self._source

    def pass_on(self) -> bool:
        """Whether there was anything."""
        try:
            data = os.read(self._source, 1 << 16)
        except BlockingIOError:
            return False
        except OSError:  # how a terminal ends
            data = b""
        self.is_open = bool(data)
        lines, end, rest = data.rpartition(b"\n")
        if end:
            unsent, self.tail = memoryview(self.tail + lines + end), bytearray()
            with contextlib.suppress(OSError):
                while unsent:
                    unsent = unsent[os.write(self.stream, unsent) :]
            self.written = time.monotonic()
        self.tail += rest
        return bool(data)
