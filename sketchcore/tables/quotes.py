"""Where CSV records end, when quoted fields may hold line breaks."""

import re

from sketchcore.tables.streams import count_byte


class Quotes:
    """A quote opens a field only at the field's start; elsewhere, as in 5" pipe, it is text."""

    def __init__(self, delimiter: bytes, newline: bytes) -> None:
        self._newline = newline
        inner = b"[^" + re.escape(delimiter) + b"\r\n]"
        quoted = b"(?<!" + inner + b')"[^"]*+(?:""[^"]*+)*+"'
        record = b'(?:[^"' + newline + b"]++|" + quoted + b"|(?<=" + inner + b')")*+' + newline
        self._record = re.compile(record)
        self._records = re.compile(b"(?:" + record + b")*+")
        odd_run = b'"(?:"")*+(?!")'
        opens = b"(?<=[" + re.escape(delimiter) + b"\r\n])(?=" + odd_run + inner + b")"
        closes = b"(?<=" + inner + b')(?<!")' + odd_run + b"(?!" + inner + b"|\\Z)"
        self._outside = re.compile(opens + b"|" + closes)

    def last_end(self, data: bytes) -> int:
        """Return where the last whole record ends, in data that starts with a record."""
        end = data.rfind(self._newline) + 1
        last_line = data[data.rfind(self._newline, 0, max(0, end - 1)) + 1 : end]
        if count_byte(data, b'"', end) % 2 == 0 and last_line.count(b'"') % 2 == 0:
            return end
        found = self._records.match(data)
        return found.end() if found else 0

    def some_end(self, window: bytes) -> int:
        """Return where a record ends, in bytes from anywhere in the file; 0 if none does.

        The first quote that can only open a field, or only close one, gives a place that is outside
        quotes (Ge et al., "Speculative distributed CSV data parsing for big data analytics", 2019).
        """
        outside = self._outside.search(window, max(1, window.find(b'"')))
        if outside is None:  # The likeliest guess, and certain at the end of the file.
            return window.find(self._newline, window.rfind(b'"') + 1) + 1
        found = self._record.match(window, outside.end())
        return found.end() if found else 0
