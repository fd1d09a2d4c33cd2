"""Headless Chromium, which reaches for nothing but the page that it is given."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import program

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE_MS = 35_000


@contextmanager
def chromium():
    path = program("chromium", "chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@contextmanager
def watched_page(browser, **options):
    """Fails on a script's error, and on anything that the page's policy had to block."""
    faults = []

    def heard(message):
        # The browser also logs each refusal by the API.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", heard)
        try:
            yield page
        finally:
            assert faults == []
