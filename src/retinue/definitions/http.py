"""HTTP tools, and how far an app's connectors may reach."""

import re
from collections.abc import Iterator
from ipaddress import ip_address
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from retinue.definitions import templates
from retinue.definitions.base import Definition, Slug

HOLE = re.compile(r"(\{\{.*?\}\})")
_OURS = "host", "content-length", "transfer-encoding", "connection", "idempotency-key"


def origin_of(text: str) -> str:
    """The scheme, host and port, in one spelling. Raises ValueError, which never repeats the text."""
    from yarl import URL

    try:
        url = URL(text)
        valid = url.scheme in ("http", "https") and url.host and _is_host(url.raw_host or "")
    except ValueError:
        valid = None
    if not valid or not text.isprintable():
        raise ValueError("expected an address such as https://example.com, with the host written out")
    if url.user or url.password:
        raise ValueError("a user name or password in an address would be stored and shown")
    return str(url.origin())


def _is_host(text: str) -> bool:
    if re.fullmatch(r"[0-9.]+|.*:.*", text):
        return "%" not in str(ip_address(text))
    return bool(re.fullmatch(r"([\w-]{1,63}\.)+", text.removesuffix(".") + ".", re.ASCII))


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError(f"{name!r:.60} is not the name of a header")
    if name.lower() in _OURS:
        raise ValueError(f"the header {name} is set for you")
    return name


HeaderName = Annotated[str, AfterValidator(_header_name)]


class CredentialUse(Definition):
    """Whose credential of this name is sent, and how. With `either`, the operator's stands in for a tenant's."""

    name: Slug
    owner: Literal["tenant", "operator", "either"] = "tenant"
    header: HeaderName = "Authorization"
    prefix: Annotated[str, Field(pattern=r"^[ -~]*$")] | None = None

    def value(self, secret: str) -> str:
        usual = "Bearer " if self.header.lower() == "authorization" else ""
        return (usual if self.prefix is None else self.prefix) + secret


if TYPE_CHECKING:
    Credential = Any
else:
    Credential = Annotated[CredentialUse | None, BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)]


class HttpRequest(Definition):
    """What an HTTP tool sends. The URL's path, and the texts in `query`, `headers` and `body`, are templates."""

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    url: str
    query: dict[str, Any] = Field(default_factory=dict)
    headers: dict[HeaderName, Any] = Field(default_factory=dict)
    body: Any = None
    credential: Credential = None
    max_size_kb: int = Field(1000, gt=0, le=9000)

    @property
    def origin(self) -> str:
        return origin_of(self.url.removesuffix(self.path))

    @property
    def path(self) -> str:
        return _path(self.url)

    def variables(self) -> set[str]:
        return {name for text in self._templates() for name in templates.variables(text)}

    def _templates(self) -> Iterator[str]:
        return templates.texts_in([self.path, self.query, self.headers, self.body])

    @field_validator("url")
    @classmethod
    def _fixed_origin(cls, url: str) -> str:
        if re.search(r"[?#]", fixed := HOLE.sub("", url)):
            raise ValueError('a url ends with its path. Put the rest under "query"')
        if re.search(r"[{}]", fixed):
            raise ValueError("write a value in the path as {{ args.name }}")
        origin_of(url.removesuffix(_path(url)))
        return url

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.body is not None and self.method == "GET":
            raise ValueError("a GET has no body. Set the method")
        if self.credential and self.credential.header.lower() in map(str.lower, self.headers):
            raise ValueError(f"the header {self.credential.header} is the credential's")
        for text in self._templates():
            if problem := templates.mistake(text, templates.CONDITION_VARIABLES):
                raise ValueError(f"{text!r:.60} {problem.rstrip('.')}")
        if self.variables() & {"tenant.title", "tenant.plan"}:
            raise ValueError("of the tenant, a request can use only tenant.name")
        return self


def _path(url: str) -> str:
    return "".join(url.partition("://")[2].partition("/")[1:])


class ConnectorRules(Definition):
    allow_addresses: tuple[str, ...] = ()
    """Hosts and networks that are not public, and that any outbound connector may reach all the same."""
