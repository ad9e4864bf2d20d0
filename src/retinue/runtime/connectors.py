"""Connectors."""

from retinue.runtime.host import Host
from retinue.runtime.worker import Duty


class Connectors:
    def __init__(self, host: Host) -> None:
        self._host = host

    def duties(self) -> list[Duty]:
        return []
