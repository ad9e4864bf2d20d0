"""The `delegate` team on Pydantic AI and DBOS. It is given a database's URL, the mock's port, and `all` or `root`.

With `all`, every agent is durable, as in Retinue: a delegation is a child workflow, which is what Pydantic AI
recommends for a nested durable agent, and the tool is a step. With `root`, the delegates' work is not checkpointed.
It reads numbers, and answers each with a line once it has done and checked that many runs.
"""

import asyncio
import sys

from dbos import DBOS
from openai import AsyncOpenAI
from pydantic_ai import Agent, FunctionToolset, RunContext, Tool
from pydantic_ai.durable_exec.dbos import ChildWorkflowConfig, DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.contenders.pydantic_ai import caller, consumer, deliver
from benchmarks.harness import Referee, mock_stats
from benchmarks.workloads import MODEL, PROMPT, TIMEOUT_SECONDS, OnToken, Role, workloads


def durable_caller(agent: Agent):
    async def call(ctx: RunContext, task: str) -> str:
        return (await agent.run(task, usage=ctx.usage)).output

    return call


async def main(url: str, port: str, durable: str) -> None:
    workload, everyone = workloads()["delegate"], durable == "all"
    referee = Referee(workload.root, workload.result_bytes)
    client = AsyncOpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", timeout=TIMEOUT_SECONDS)
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    lookup = DBOS.step()(referee.tool()) if everyone else referee.tool()

    def asking(role: Role) -> Tool:
        call = (durable_caller if everyone else caller)(build(role))
        metadata = {"dbos": {"child_workflow": ChildWorkflowConfig()}} if everyone else None
        return Tool(call, name=f"ask_{role.name}", description=role.description, metadata=metadata)

    def build(role: Role) -> Agent:
        return Agent(
            model,
            name=role.name,
            instructions=role.instructions,
            tools=[lookup] if role.lookups else [],
            toolsets=[FunctionToolset(list(map(asking, role.delegates)), id="delegates")] if role.delegates else [],
            capabilities=[DBOSDurability(event_stream_handler=deliver)] if everyone or role.delegates else [],
        )

    agent = build(workload.root)

    @DBOS.workflow()
    async def answer() -> str:
        return (await agent.run(PROMPT)).output

    async def run(on_token: OnToken) -> str:
        consumer.set(on_token)
        return await answer()

    DBOS.launch()
    before = await mock_stats(int(port))
    while line := await asyncio.to_thread(sys.stdin.readline):
        for _ in range(int(line)):
            await referee.play(run)
        referee.check_traffic(before, await mock_stats(int(port)))
        print("done", flush=True)
    await client.close()
    DBOS.destroy()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
