"""The server's log. It names routes, models and error codes, and never what a request's rows hold."""

import logging
import sys
import traceback
from datetime import UTC, datetime

import orjson


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip().encode(errors="replace").decode(),
            **getattr(record, "fields", {}),
        }
        kind, _, stack = record.exc_info or (None, None, None)
        if kind is not None:  # An exception's own message can quote a value.
            entry["exception"] = f"Traceback:\n{''.join(traceback.format_tb(stack))}{kind.__name__}"
        if self._as_json:
            return orjson.dumps(entry).decode()
        return "\n".join(entry[part] for part in ("message", "exception") if part in entry)


def start_logging(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())))
    logging.captureWarnings(True)
    logging.getLogger().handlers, logging.getLogger("treekiln").handlers = [handler], []
    logging.getLogger("treekiln").setLevel(logging.INFO)
