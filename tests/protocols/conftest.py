import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def node():
    """Runs a script of this folder, which can import the official npm clients. It gets and prints JSON."""
    if not (shutil.which("node") and (HERE / "node_modules").is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Node.js, and scripts/test to install the clients")

    async def run(script, **given):
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            "node", HERE / script, json.dumps(given), stdout=pipe, stderr=pipe
        )
        try:
            out, err = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
        assert process.returncode == 0, err.decode()
        return json.loads(out)

    return run
