import pytest
from playwright.sync_api import expect, sync_playwright

from tests.programs import require
from tests.support import DEADLINE

# For each window Chromium would load its address bar's pop-ups and start a spare renderer, which
# costs more than most tests do. This list replaces Playwright's, so the lines after the first
# repeat what matters of that: the features that use the network or upset automation.
UNUSED_FEATURES = [
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"),
    *("AimEnabled", "DialMediaRouteProvider", "HttpsUpgrades", "LensOverlay", "MediaRouter"),
    *("NetworkTimeServiceQuerying", "OptimizationHints", "Translate"),
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "PaintHolding"),
]


# Not for the whole session: while Playwright runs, no other test in the thread can use asyncio.
@pytest.fixture(scope="package")
def playwright():
    expect.set_options(timeout=DEADLINE * 1000)
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def chromium(playwright):
    flags = ["--disable-gpu", f"--disable-features={','.join(UNUSED_FEATURES)}"]
    return playwright.chromium.launch(executable_path=require("chromium"), args=flags)


@pytest.fixture(scope="package")
def firefox(playwright):
    """This channel drives an unmodified Firefox, by WebDriver BiDi."""
    return playwright.firefox.launch(channel="moz-firefox", executable_path=require("firefox-esr"))


@pytest.fixture
def browser(request):
    return request.getfixturevalue(getattr(request, "param", "chromium"))


@pytest.fixture
def context(browser, address):
    with browser.new_context(viewport={"width": 1200, "height": 700}, locale="en-GB") as context:
        context.set_default_timeout(DEADLINE * 1000)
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
        page.wait_for_function("() => document.querySelector('#liveness').textContent === 'Live'")
        return page

    return visit
