"""The same team on Agno's AgentOS, with its SQLite store. Its arguments are a port, a store and the mock's URL."""

import os
import sys

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.team import Team

from benchmarks.workloads import MODEL, TIMEOUT_SECONDS, Role, delegation


async def lookup(key: str) -> str:
    """Look something up."""
    return "OK" + os.urandom(7).hex()


def main(port: str, store: str, model_url: str) -> None:
    model = OpenAIChat(id=MODEL, base_url=model_url, api_key="unused", timeout=TIMEOUT_SECONDS)

    def fields(role: Role) -> dict:
        texts = {"description": role.description, "instructions": role.instructions}
        return {"id": role.name, "name": role.name, "model": model, "telemetry": False, **texts}

    root = delegation()
    members = [Agent(tools=[lookup], **fields(role)) for role in root.delegates]
    # It stores a run only when that ends, which is Agno's default and its cheapest.
    agent_os = AgentOS(teams=[Team(members=members, db=SqliteDb(db_file=store), **fields(root))], telemetry=False)
    agent_os.serve(app=agent_os.get_app(), host="127.0.0.1", port=int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
