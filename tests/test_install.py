"""Installs the package as a user would, outside the checkout, and follows the README."""

import asyncio
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.browser import Console, launch
from tests.support.served import Client

ROOT = Path(__file__).parent.parent
pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done


def install(requirement):
    run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, "env")
    run(sys.executable, "-m", "uv", "pip", "install", "--python", "env", requirement)
    first_command = shlex.split(run("env/bin/retinue", "init").stdout.splitlines()[-1])
    return run("env/bin/retinue", *first_command[1:], check=False)


def wheel():
    run(sys.executable, "-m", "uv", "build", "--out-dir", "dist", ROOT)
    return next(Path("dist").glob("*.whl")).absolute().as_uri()


@pytest.mark.parametrize("source", [wheel, lambda: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_init_then_run_works(source):
    done = install(f"retinue[local] @ {source()}")
    assert done.returncode == 0 and "Friday" in done.stdout, done.stderr


def test_base_install_names_the_missing_extra():
    done = install(f"retinue @ {wheel()}")
    assert (done.returncode, done.stderr) == (
        2,
        'error: The local model needs the "local" extra. Install retinue[local].\n',
    )


async def test_console_works_from_an_installed_wheel(provider, project):
    run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, "env")
    run(sys.executable, "-m", "uv", "pip", "install", "--python", "env", f"retinue[server] @ {wheel()}")
    project("agents: {solo: {instructions: '[solo] Help.'}}")
    provider.script(solo="Hello from the wheel.")
    command = "env/bin/retinue", "serve", "--port", "0", "--json"
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        said = json.loads(await process.stdout.readline())
        async with launch() as browser:
            ui = await Console(Client(None, said["url"], said["key"])).open(browser, "playground")
            await ui.field("Message").fill("Hi")
            await ui.button("Run").click()
            await ui.sees("Hello from the wheel.")
            for page in await ui.page.get_by_role("navigation", name="Pages").get_by_role("link").all():
                await page.click()
                await expect(page).to_have_attribute("aria-current", "page")
                await expect(ui.page.locator("main[aria-busy=true], .loading")).to_have_count(0)
            assert ui.problems == []
    finally:
        process.kill()
        await process.communicate()
