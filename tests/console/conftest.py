import os
import shutil
from contextlib import AsyncExitStack

import pytest

from tests.support.browser import AXE, Console, launch


@pytest.fixture
async def console(serve):
    """Opens the console of a server in Chromium. Its client's key is signed in, unless `signed_in` is false."""
    if not (shutil.which("chromium") and AXE.exists()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium, and scripts/test to install axe")
    opened = []
    async with AsyncExitStack() as stack:
        browser = await stack.enter_async_context(launch())

        async def start(client, page="", **options):
            opened.append(await Console(client).open(browser, page, **options))
            return opened[-1]

        yield start
        problems = [problem for each in opened for problem in each.problems]
    assert problems == []
