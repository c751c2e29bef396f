"""The commands that manage a running server's models. The key comes from TREEKILN_API_KEY or TREEKILN_API_KEY_FILE."""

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
    import httpx

    from treekiln.service.access import read_keys

    key, address = read_keys(read_settings({})).full, (url if "://" in url else f"http://{url}").rstrip("/")
    headers = {} if key is None else {"Authorization": f"Bearer {key}"}
    try:
        response = httpx.request(method, address + path, params=query, headers=headers, timeout=TIMEOUT_S, **body)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise TreekilnError(
            f"Cannot reach {quote(url)}: {error}. Check the address, and that the server runs."
        ) from None
    try:
        reply = response.json()
        if response.is_success and "version" in reply:
            return reply
        message = reply["error"].replace("force=true", "--force")
    except (ValueError, LookupError, TypeError, AttributeError):
        message = f"{quote(url)} answered {response.status_code}, but not as treekiln does. Check the address."
    raise TreekilnError(message + " Set TREEKILN_API_KEY." * (response.status_code == 401))
