"""Give a command an option for each field of a pydantic model, so that parameters are declared once."""

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from treekiln.core.errors import FileError, ParameterError, quote

Command = TypeVar("Command", bound=Callable[..., None])

# Lets an option that a command lacks reach `parse_params`, which knows other libraries' spellings.
COLLECTS_UNKNOWN = {"allow_extra_args": True, "ignore_unknown_options": True}


def with_options(model: type[BaseModel], panel: str) -> Callable[[Command], Command]:
    """The options arrive in the command's `**` argument, as text or None. The model parses them."""

    def extend(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [_option(name, field, panel) for name, field in model.model_fields.items() if not field.exclude]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        return command

    return extend


def _option(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    kinds = (field.annotation, *get_args(field.annotation))
    choices = "".join(f" One of: {', '.join(get_args(kind))}." for kind in kinds if get_origin(kind) is Literal)
    shown: dict[str, Any] = {"help": f"{field.description}{choices}".replace("`", ""), "rich_help_panel": panel}
    annotation: Any = Annotated[bool | None, typer.Option(f"--{name.replace('_', '-')}", **shown)]
    if field.annotation is not bool:
        option = typer.Option(metavar="VALUE", show_default=field.default is not None and str(field.default), **shown)
        annotation = Annotated[str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def unknown_options(words: Sequence[str]) -> dict[str, Any]:
    """Read the `--name value` and `--name=value` pairs among the words left over. One word is the table."""
    pairs, tables, remaining = {}, [], iter(words)
    for word in remaining:
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            pairs[name.replace("-", "_")] = value if has_value else next(remaining, "")
        else:
            tables.append(word)
    if len(tables) > 1:
        raise ParameterError(f"{quote(tables[1])} is one argument too many. Give one table, and options.")
    return pairs


def check_output(out: Path, *inputs: Path | None, option: str = "--out") -> None:
    """Refuse before the work what would fail after it, or would destroy an input."""
    if out.is_dir() or not (out.exists() or (out.parent.is_dir() and os.access(out.parent, os.W_OK))):
        raise FileError(f"Cannot write {str(out)!r}. Give {option} a file in a writable folder that exists.")
    if out.is_file() and any(each is not None and each.exists() and out.samefile(each) for each in inputs):
        raise FileError(f"{option} would overwrite the input {str(out)!r}. Give another file.")
