"""The client's side of A2A: asking a remote agent."""

from retinue.tools.a2a.errand import Errand

__all__ = ["Errand"]
