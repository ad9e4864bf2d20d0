"""The Vercel AI SDK's UI message stream. A chat is a conversation, and each assistant message is one run."""

from retinue.server.protocols.ai_sdk.chats import routes

__all__ = ["routes"]
