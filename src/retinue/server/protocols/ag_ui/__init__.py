"""AG-UI 1.0. A thread is a conversation, and one of its runs is a stretch of ours, up to the next stop."""

from retinue.server.protocols.ag_ui.api import routes

__all__ = ["routes"]
