"""Connectors: requests that start runs, events that are sent out, and the credentials of HTTP tools."""

from retinue.runtime.connectors.registry import Connectors, NewConnector, Trial

__all__ = ["Connectors", "NewConnector", "Trial"]
