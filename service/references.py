"""Model names, and references to versions: `name:3`, `name@alias`, `name@latest`, or `name` for `name@live`."""

import re
from typing import NamedTuple

from treekiln.core.errors import ParameterError, quote

LIVE, LATEST = "live", "latest"
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"  # Safe in a file name, a URL and a log line.
_REFERENCE = re.compile(rf"({_NAME})(?::([0-9]{{1,9}})|@({_NAME}))?")
_NAME_RULE = "Use up to 100 letters, digits, '_', '.' and '-', and start with a letter or a digit."


class Reference(NamedTuple):
    name: str
    version: int | None
    alias: str | None


def check_name(name: str, field: str = "name") -> str:
    if not re.fullmatch(_NAME, name):
        raise ParameterError(f"The {field} cannot be {quote(name)}. {_NAME_RULE}", field)
    return name


def check_alias(alias: str) -> str:
    if alias == LATEST:
        raise ParameterError("'latest' always means the newest version. Choose another alias.", "alias")
    return check_name(alias, "alias")


def parse_reference(text: str) -> Reference:
    parts = _REFERENCE.fullmatch(text)
    if parts is None:
        message = f"{quote(text)} is not a model reference. Write it as churn, churn:3, churn@latest or churn@ALIAS."
        raise ParameterError(message, "model")
    return Reference(parts[1], int(parts[2]) if parts[2] else None, parts[3])
