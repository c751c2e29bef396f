"""The commands that manage a running server's models. The key comes from TREEKILN_API_KEY or TREEKILN_API_KEY_FILE."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from treekiln.core.errors import ParameterError, TreekilnError, quote
from treekiln.core.files import read_file
from treekiln.service.references import LIVE, check_alias, check_name, parse_reference
from treekiln.service.settings import read_settings

TIMEOUT_S = 300

Url = Annotated[str, typer.Argument(help="The server's address, such as http://localhost:8000.")]
Name = Annotated[str, typer.Argument(help="The model's name.")]
Alias = Annotated[str, typer.Option(help="The alias to move.")]
Force = Annotated[bool, typer.Option("--force", help="Go ahead even if the features or classes change.")]


def push(
    url: Url,
    name: Name,
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file in any supported format.")],
    promote: Annotated[bool, typer.Option("--promote", help="Make the new version live.")] = False,
    force: Force = False,
) -> None:
    """Upload a model file as the name's next version."""
    reply = _ask(
        "POST", url, f"/models/{check_name(name)}", {"promote": promote, "force": force}, content=read_file(model_file)
    )
    print(f"Stored {name}:{reply['version']}. Version {reply['live']} is live.")


def promote(
    url: Url,
    reference: Annotated[str, typer.Argument(metavar="NAME:VERSION")],
    alias: Alias = LIVE,
    force: Force = False,
) -> None:
    """Make a version live, or point another alias at it."""
    name, number, other_alias = parse_reference(reference)
    if number is None and other_alias is None:
        raise ParameterError(f"Say which version to promote, as in {name}:3 or {name}@latest.")
    version = _ask("GET", url, f"/models/{reference}")["version"] if number is None else number
    _ask("PUT", url, f"/models/{name}/aliases/{check_alias(alias)}", {"force": force}, json={"version": version})
    print(f"{name}@{alias} is now version {version}.")


def rollback(url: Url, name: Name, alias: Alias = LIVE, force: Force = False) -> None:
    """Undo the last promotion. Repeating it goes further back."""
    reply = _ask("POST", url, f"/models/{check_name(name)}/aliases/{check_alias(alias)}/rollback", {"force": force})
    print(f"{name}@{alias} is back at version {reply['version']}.")


def _ask(method: str, url: str, path: str, query: dict[str, bool] | None = None, **body: Any) -> Any:
    response = ask(method, url, path, api_key(), params=query, **body)
    with suppress(ValueError, TypeError):
        if "version" in (reply := response.json()):
            return reply
    raise _not_treekiln(url, response.status_code)


class Refusal(TreekilnError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message + " Set TREEKILN_API_KEY." * (status == 401))
        self.status = status


def api_key(given: str | None = None) -> str | None:
    from treekiln.service.access import checked_key, read_keys

    return read_keys(read_settings({})).full if given is None else checked_key(given, "--key")


def with_scheme(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/")


def ask(method: str, url: str, path: str, key: str | None, headers: dict[str, str] | None = None, **rest: Any) -> Any:
    """A successful httpx response."""
    import httpx

    headers = {**(headers or {}), **({} if key is None else {"Authorization": f"Bearer {key}"})}
    try:
        response = httpx.request(method, with_scheme(url) + path, headers=headers, timeout=TIMEOUT_S, **rest)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, OverflowError) as error:
        raise TreekilnError(
            f"Cannot reach {quote(url)}: {error}. Check the address, and that the server runs."
        ) from None
    if response.is_success:
        return response
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        raise Refusal(response.json()["error"].replace("force=true", "--force"), response.status_code)
    raise _not_treekiln(url, response.status_code)


def _not_treekiln(url: str, status: int) -> Refusal:
    return Refusal(f"{quote(url)} answered {status}, but not as treekiln does. Check the address.", status)
