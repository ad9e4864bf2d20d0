"""What the server and the workers load. The mock's URL is in BENCH_MODEL_URL."""

import os

from benchmarks.served.retinue_app import TENANTS, build
from benchmarks.workloads import MODEL, Role, delegation
from retinue import Retinue

SOLO = Role("solo", tokens=30)


def make(**options) -> Retinue:
    return Retinue(
        [build(delegation(), public=True), build(SOLO, public=True)],
        model=f"mock:{MODEL}",
        providers={"mock": {"base_url": os.environ.get("BENCH_MODEL_URL", "http://127.0.0.1/v1")}},
        tenants={name: {} for name in TENANTS},
        **options,
    )


app = make()
