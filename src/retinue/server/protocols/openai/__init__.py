"""OpenAI's Chat Completions, with each agent, team and workflow as a model."""

from retinue.server.protocols.openai.api import routes

__all__ = ["routes"]
