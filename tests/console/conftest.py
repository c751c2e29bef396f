import pytest
from browsers import CHROMIUM, headless_chromium
from playwright.sync_api import expect
from servers import PATIENCE_S, Server

KEY = "open sesame"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store"), "--max-request-mb", 5, TREEKILN_API_KEY=KEY) as server:
        server.http.headers["authorization"] = f"Bearer {KEY}"
        server.key = KEY
        yield server


@pytest.fixture
def http(server):
    return server.http


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH.")
    expect.set_options(timeout=1000 * PATIENCE_S)
    with headless_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser, server):
    """One for all tests, since loading the chart library takes a while."""
    tab = browser.new_page()
    tab.set_default_timeout(1000 * PATIENCE_S)
    tab.complaints = []
    tab.on("console", lambda message: message.type in ("error", "warning") and tab.complaints.append(message.text))
    tab.on("pageerror", lambda error: tab.complaints.append(str(error)))
    tab.on("request", lambda request: request.url.startswith(server.url) or tab.complaints.append(request.url))
    tab.add_init_script(f"sessionStorage.setItem('treekiln.key', '{KEY}')")
    tab.goto(server.url)
    return tab


@pytest.fixture
def page(tab):
    """A test fails on any console error or outside request, besides the refusals that it lists in `page.refusals`."""
    tab.complaints.clear()
    tab.refusals = []
    yield tab
    assert len(tab.complaints) == len(tab.refusals), tab.complaints
    assert all(f"status of {status}" in text for status, text in zip(tab.refusals, tab.complaints, strict=True))
