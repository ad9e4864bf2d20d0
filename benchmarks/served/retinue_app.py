"""What `retinue serve` serves. The mock's URL is in BENCH_MODEL_URL."""

import os

from benchmarks.workloads import MAX_STEPS, MODEL, Role, delegation
from retinue import Agent, Retinue, Workflow, tool

TENANTS = [f"t{n}" for n in range(100)]
TALKER = Role("talker", tokens=1000)


@tool
async def lookup(key: str) -> str:
    """Look something up."""
    return "OK" + os.urandom(7).hex()


@tool(name="lookup", approval=True)
async def guarded_lookup(key: str, region: str) -> str:
    """Look something up."""
    return "OK"


def build(role: Role, look=lookup, **options) -> Agent:
    return Agent(
        name=role.name,
        description=role.description,
        instructions=role.instructions,
        tools=[look] if role.lookups else [],
        delegates=[build(delegate, look) for delegate in role.delegates],
        **options,
    )


def make(look=lookup, **options) -> Retinue:
    speech = Workflow(
        name="speech",
        params={"parts": {"type": "array"}},
        nodes={"say": {"agent": TALKER.name, "map": "params.parts", "concurrency": 1}},
    )
    return Retinue(
        [build(delegation(), look, public=True), build(TALKER), speech],
        model=f"mock:{MODEL}",
        providers={"mock": {"base_url": os.environ.get("BENCH_MODEL_URL", "http://127.0.0.1/v1")}},
        tenants={name: {} for name in TENANTS},
        limits={"max_model_calls": MAX_STEPS, "max_delegations": MAX_STEPS, "max_total_tokens": 10**12},
        **options,
    )


app = make()
