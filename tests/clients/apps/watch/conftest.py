import pytest
from playwright.sync_api import expect, sync_playwright

from hubbub.apps.watch.control import ensure_server, stop_server
from hubbub.home import Home
from tests.programs import require
from tests.support import DEADLINE


@pytest.fixture(autouse=True)
def no_server_left(home):
    """Ends the server before the broker, which an open page would start again."""
    yield
    stop_server(Home(home))
    if (log := home / "watch" / "log").exists():
        assert "Traceback" not in log.read_text()


@pytest.fixture
def hub(connect):
    return connect("builder")


@pytest.fixture
def address(home, hub):
    return ensure_server(Home(home))


# Not for the whole session: while Playwright runs, no other test in the thread can use asyncio.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=DEADLINE * 1000)
    path = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def context(browser):
    with browser.new_context(viewport={"width": 1200, "height": 700}, locale="en-GB") as context:
        errors = []
        context.on("weberror", lambda failure: errors.append(failure.error))
        yield context
    assert errors == []


@pytest.fixture
def visit(context, address):
    """Opens a channel in a new tab, and returns the page once it is live."""

    def visit(channel):
        page = context.new_page()
        page.goto(address.url(channel))
        expect(page.locator("#liveness")).to_have_text("Live")
        return page

    return visit
