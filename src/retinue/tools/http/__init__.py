"""HTTP tools that the file declares."""

from retinue.tools.http.calling import http_tool

__all__ = ["http_tool"]
