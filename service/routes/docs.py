"""/docs: Swagger UI, which the browser fetches from a CDN."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

# The page can read the console's key, and any that is typed into it. FastAPI's own would run whatever the CDN sends.
# A hash is `openssl dgst -sha384 -binary FILE | base64`, of the file in that release of the package.
_RELEASE = "https://cdn.jsdelivr.net/npm/swagger-ui-dist@5.36.0"
_STYLE_HASH = "sha384-z/AtSaOHGn5MJ5auAHXUypohywlIWLBZo1jeGmhdpVIbCnFhxAH92cwdV41oyINc"
_SCRIPT_HASH = "sha384-fUpRgC19yPykTqzdrUbdAg8NTiu16NEKf9U12J+IJWCg8/1mEI8f2+PEIz60Wyd+"
_PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>treekiln API</title>
<link rel="icon" href="console/icon.svg">
<link rel="stylesheet" href="{_RELEASE}/swagger-ui.css" integrity="{_STYLE_HASH}" crossorigin="anonymous">
<div id="swagger-ui">This page needs the internet. <a href="openapi.json">openapi.json</a> does not.</div>
<script src="{_RELEASE}/swagger-ui-bundle.js" integrity="{_SCRIPT_HASH}" crossorigin="anonymous"></script>
<script>SwaggerUIBundle({{ url: "openapi.json", dom_id: "#swagger-ui", deepLinking: true }});</script>
</html>
"""

router = APIRouter(include_in_schema=False)


@router.get("/docs")
async def documentation() -> HTMLResponse:
    return HTMLResponse(_PAGE)
