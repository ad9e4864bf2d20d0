"""The console in a real Chromium. With SCREENSHOTS set to a folder, each `check` also saves four pictures there."""

import os
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

from playwright.async_api import async_playwright, expect

AXE = Path(__file__).parent.parent / "console/node_modules/axe-core/axe.min.js"
SIZES = {"wide": {"width": 1360, "height": 860}, "narrow": {"width": 390, "height": 800}}
MARKUP = '<img src=x onerror="window.hacked=1"><script>window.hacked=1</script><b id="hacked">bold</b>'
expect.set_options(timeout=20_000)


@asynccontextmanager
async def launch():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        try:
            yield browser
        finally:
            await browser.close()


class Console:
    """`problems` gathers errors and outside requests. A test adds the HTTP statuses that it provokes to `expected`."""

    def __init__(self, client):
        self.client, self.problems, self.expected = client, [], set()

    async def open(self, browser, page, *, signed_in=True):
        context = await browser.new_context(viewport=SIZES["wide"], reduced_motion="reduce", locale="en-US")
        context.set_default_timeout(20_000)
        if signed_in:
            body, headers = {"key": self.client.key}, {"retinue-console": "1"}
            assert (await context.request.post(f"{self.client.url}/console/session", data=body, headers=headers)).ok
        self.page = await context.new_page()
        self.page.on("console", self._note_error)
        self.page.on("pageerror", lambda error: self.problems.append(str(error)))
        self.page.on("request", self._note_outsider)
        await self.go(page)
        return self

    async def go(self, page):
        await self.page.goto(f"{self.client.url}/#/{page}")

    def button(self, name):
        """In the open dialog, if there is one."""
        within = self.page.locator("dialog[open], body:not(:has(dialog[open]))")
        return within.get_by_role("button", name=name, exact=True)

    def field(self, label):
        return self.page.locator("dialog[open], body:not(:has(dialog[open]))").get_by_label(label, exact=True)

    async def sees(self, text):
        await expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    async def check(self, name):
        """Wide and narrow, in both themes: no serious axe finding, nothing too wide, no markup come alive."""
        page, folder = self.page, os.environ.get("SCREENSHOTS")
        await expect(page.locator("main[aria-busy=true], .loading")).to_have_count(0)
        if not await page.evaluate("'axe' in window"):
            await page.evaluate(AXE.read_text())
        for size, theme in (("narrow", "light"), ("wide", "dark"), ("narrow", "dark"), ("wide", "light")):
            await page.set_viewport_size(SIZES[size])
            await page.emulate_media(color_scheme=theme)
            if folder:
                await page.evaluate("scrollTo(0, 0)")
                await page.screenshot(path=Path(folder, f"{name}-{size}-{theme}.png"), full_page=True)
            assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{name} is too wide"
            if (size, theme) in (("narrow", "dark"), ("wide", "light")):  # Each size and each theme once.
                found = (await page.evaluate("axe.run({preload: false, resultTypes: ['violations']})"))["violations"]
                grave = [each for each in found if each["impact"] in ("serious", "critical")]
                assert [
                    (each["id"], each["nodes"][0]["html"], each["nodes"][0]["failureSummary"]) for each in grave
                ] == []
        assert not await page.evaluate("'hacked' in window")

    def _note_error(self, message):
        if message.type == "error" and not any(f"status of {status}" in message.text for status in self.expected):
            self.problems.append(f"{message.text} at {message.location['url']}")

    def _note_outsider(self, request):
        if not request.url.startswith((f"{self.client.url}/", "data:")):
            self.problems.append(f"a request to {request.url}")
