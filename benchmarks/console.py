"""Measures how long the console's largest pages take to open in Chromium, which has to be on the PATH. Linux only.

Run it with: .venv/bin/python -m benchmarks.console
Each sample loads the console anew in an empty tab, and ends when a frame with the content has been painted.
"""

import argparse
import asyncio
import shutil
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from statistics import median

import apsw
from playwright.async_api import Browser, async_playwright

from benchmarks.environments import mock_server, scratch_folder
from benchmarks.harness import expect
from benchmarks.served import servers
from benchmarks.served.load import INSTANT, scaled, table, verdict
from benchmarks.served.retinue_app import TENANTS, make
from benchmarks.served.stored import multiply, one_run
from retinue import Agent, Retinue, Workflow
from retinue.testing import ScriptedModel, override

TARGET_MS = 1000
WATCH = """
window.shown = new Promise((done) => new MutationObserver((_, observer) => {
  if (!document.querySelector(%r)) return;
  observer.disconnect();
  requestAnimationFrame(() => setTimeout(() => done(performance.now())));
}).observe(document, { childList: true, subtree: true }));
"""


async def large_run(store: Path, nodes: int) -> str:
    """A map whose every item is an agent with a model call."""
    steps = {"each": {"agent": "worker", "map": "params.items"}}
    flow = Workflow(name="large", params={"items": {"type": "array"}}, nodes=steps)
    limits = {"max_model_calls": nodes, "max_delegations": 2 * nodes, "max_total_tokens": 10**12}
    app = Retinue(
        [Agent(name="worker"), flow], name=make().name, model="openai:any", tenants={TENANTS[0]: {}}, db=store
    )
    with override(app, model=ScriptedModel(worker="Done.")):
        async with app:
            run = await app.run("large", params={"items": list(range(nodes))}, tenant=TENANTS[0], limits=limits)
    expect("the large run", (run.status, len(run.nodes) >= nodes), ("completed", True))
    return run.id


def keep_first_events(store: Path) -> None:
    """A list reads only a run's first event, and whole copies of 100,000 journals would take a gigabyte."""
    with closing(apsw.Connection(str(store))) as db:
        db.execute("DELETE FROM events WHERE seq > 1")


async def opening(browser: Browser, url: str, key: str, page: str, selector: str, repeats: int) -> float:
    async with await browser.new_context(viewport={"width": 1360, "height": 860}) as context:
        answer = await context.request.post(
            f"{url}/console/session", data={"key": key}, headers={"retinue-console": "1"}
        )
        expect("signing in", answer.ok, True)
        await context.add_init_script(WATCH % selector)
        times = []
        for _ in range(repeats):
            async with await context.new_page() as tab:
                await tab.goto(f"{url}/#/{page}")
                times.append(float(await asyncio.wait_for(tab.evaluate("shown"), 60)))
    return median(times)


async def measure(options: Namespace) -> None:
    runs, nodes, rows = max(2, scaled(100_000, options)), scaled(1000, options), []
    with mock_server(INSTANT) as mock, scratch_folder() as folder:
        await one_run(store := folder / servers.STORE, mock)
        keep_first_events(store)
        multiply(store, runs)
        pages = [
            (f"A run of {nodes:,} nodes", f"runs/{await large_run(store, nodes)}", "[role=treeitem]"),
            (f"The list of {runs:,} runs", "runs", ".runs-list tbody tr"),
            ("A search that finds nothing", "runs?search=zebra", ".runs-list .empty"),
        ]
        async with servers.retinue(folder, mock) as served, async_playwright() as playwright:
            async with served.open("GET", "/healthz", None) as response:
                url = str(response.url.origin())
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
            for title, page, selector in pages:
                keys = served.keys[TENANTS[0]], served.keys[None]
                rows.append(
                    (title, *[await opening(browser, url, key, page, selector, options.repeats) for key in keys])
                )
            await browser.close()
    table(("Opening", "The largest tenant, ms", "The operator, ms"), *rows)
    slowest = max(max(row[1:]) for row in rows)
    print(f"\nMedians of {options.repeats}. The target of {TARGET_MS:,} ms is {verdict(slowest < TARGET_MS)}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.console", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the runs and the nodes")
    parser.add_argument("--repeats", type=int, default=5, help="samples of each page (5)")
    options = parser.parse_args()
    if min(options.scale, options.repeats) <= 0:
        parser.error("--scale and --repeats must be above 0")
    asyncio.run(measure(options))


if __name__ == "__main__":
    main()
