"""The log of a server or a worker: one record a line, on stderr."""

import json
import logging
import re
import sys
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from typing import Any, Literal

from retinue.runtime.secrets import REDACTED

Level = Literal["debug", "info", "warning", "error"]
_KEY = re.compile(r"(rt[nc]|whsec)_[\w+/=]{16,}")
_WORD = re.compile(r"[\w./:{}-]+", re.ASCII)


def start_logging(as_json: bool, level: Level) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if as_json or not sys.stderr.isatty() else TextLines())
    # Below warnings, the libraries under us write out URLs, headers and frames.
    others = logging.ERROR if level == "error" else logging.WARNING
    handler.addFilter(lambda record: record.levelno >= others or record.name.partition(".")[0] == "retinue")
    logging.basicConfig(handlers=[handler], level=others, force=True)
    logging.getLogger("retinue").setLevel(level.upper())
    logging.captureWarnings(True)


class _Lines(logging.Formatter, ABC):
    def format(self, record: logging.LogRecord) -> str:
        fields = {name: value for name, value in getattr(record, "fields", {}).items() if value is not None}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        line = self.line(record, datetime.fromtimestamp(record.created, UTC), fields, trace)
        return _KEY.sub(REDACTED, line)  # A client may put its key where a name or an id belongs.

    @abstractmethod
    def line(self, record: logging.LogRecord, when: datetime, fields: dict[str, Any], trace: str | None) -> str: ...


class JsonLines(_Lines):
    """In ASCII, so that no character can end the line or move a cursor."""

    def line(self, record: logging.LogRecord, when: datetime, fields: dict[str, Any], trace: str | None) -> str:
        head = {"time": when.isoformat(timespec="milliseconds"), "level": record.levelname.lower()}
        what = {"event": getattr(record, "event", "message"), "logger": record.name, "message": record.getMessage()}
        return json.dumps(head | what | fields | ({"exception": trace} if trace else {}), default=str)


class TextLines(_Lines):
    """Only a record's first line starts at the margin."""

    def line(self, record: logging.LogRecord, when: datetime, fields: dict[str, Any], trace: str | None) -> str:
        pairs = (f"{name}={_quoted(str(value))}" for name, value in fields.items())
        text = " ".join([getattr(record, "event", ""), *pairs]) if fields else record.getMessage()
        lines = [_printable(line) for line in (f"{text}\n{trace}" if trace else text).split("\n")]
        return f"{when.astimezone():%H:%M:%S} {record.levelname:<7} " + "\n    | ".join(lines)


def _quoted(text: str) -> str:
    return text if _WORD.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
