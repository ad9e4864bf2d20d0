"""The guard on every address that a model or a tenant supplies."""

import re
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator
from yarl import URL

from retinue.errors import ToolError

if TYPE_CHECKING:
    from aiohttp import ClientHandlerType, ClientRequest, ClientResponse

_NAT64 = ip_network("64:ff9b::/96")
# Spelled out, because what ipaddress calls global differs between patch releases of Python.
_KINDS = {
    "unspecified": "0.0.0.0/8 ::/128",
    "loopback": "127.0.0.0/8 ::1/128",
    "link-local": "169.254.0.0/16 fe80::/10",
    "private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10",
    "carrier-grade NAT": "100.64.0.0/10",
    "multicast": "224.0.0.0/4 ff00::/8",
    "reserved": "192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 "
    "::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 3fff::/20",
}
_FORBIDDEN = [(ip_network(network), kind) for kind, networks in _KINDS.items() for network in networks.split()]


def judge(address: str, allowed: Iterable[IPv4Network | IPv6Network] = ()) -> str | None:
    """The kind of forbidden address that this is, such as "loopback", or None if it may be connected to."""
    given = ip_address(address)
    target = _carried(given) or given
    if any(given in network or target in network for network in allowed):
        return None
    return next((kind for network, kind in _FORBIDDEN if target in network), None)


def _carried(address: IPv4Address | IPv6Address) -> IPv4Address | None:
    if isinstance(address, IPv4Address):
        return None
    return IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address.sixtofour


def host_of(url: URL) -> str:
    return (url.raw_host or "").removesuffix(".")


def web_url(text: str, base: URL | None = None) -> URL:
    try:
        url = base.join(URL(text)) if base else URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise ToolError(f"{text!r:.200} is not a URL that starts with http:// or https://.")


def _allowance(entry: str) -> str:
    if re.fullmatch(r"([\w-]+\.)*[a-z][\w-]*\.?", entry, re.ASCII | re.IGNORECASE):
        return entry.lower().removesuffix(".")
    try:
        return str(ip_network(entry))
    except ValueError:
        raise ValueError(f'"{entry}" is not a host name, an address or a network such as 10.1.0.0/16') from None


Allowance = Annotated[str, AfterValidator(_allowance)]


class Guard:
    """Makes requests to public addresses only, and to the networks and hosts that the operator allows."""

    def __init__(self, allow: Iterable[str] = ()) -> None:
        entries = set(map(_allowance, allow))
        self._hosts = {entry for entry in entries if "/" not in entry}
        self._networks = [ip_network(entry) for entry in entries - self._hosts]

    def check(self, text: str) -> None:
        """Refuses early what needs no lookup to be judged. A name is judged at each request."""
        host = host_of(web_url(text))
        with suppress(ValueError):
            if verdict := judge(host, self._networks):
                raise _refusal(host, verdict)

    @asynccontextmanager
    async def request(self, method: str, url: URL, **options: Any) -> AsyncIterator["ClientResponse"]:
        """One request, with no proxy and no redirect, since either would reach an address that was not judged."""
        import aiohttp

        from retinue.tools.lookup import Lookup

        host, refused = host_of(web_url(str(url))), []

        def open_socket(info: tuple[Any, ...]) -> socket.socket:
            # This is the very address that the socket connects to, so a second lookup cannot change it.
            family, kind, protocol, _, address = info
            if host not in self._hosts and (verdict := judge(address[0], self._networks)):
                refused.append(verdict)
                raise PermissionError(verdict)
            return socket.socket(family, kind, protocol)

        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(socket_factory=open_socket, resolver=Lookup()),
            headers={"User-Agent": "retinue"},
            middlewares=[_only_once],
        ) as session:
            try:
                response = await session.request(method, url, allow_redirects=False, **options)
            except aiohttp.ClientConnectorError:
                if refused:
                    raise _refusal(host, refused[0]) from None
                raise
            async with response:
                yield response


def _refusal(host: str, kind: str) -> ToolError:
    return ToolError(f"{host} is not allowed: its address is {kind}, not public.")


async def _only_once(request: "ClientRequest", send: "ClientHandlerType") -> "ClientResponse":
    """On these errors aiohttp would repeat a GET, PUT or DELETE, though the first may have had its effect."""
    import aiohttp

    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise aiohttp.ClientConnectionError("The connection was lost.") from None
