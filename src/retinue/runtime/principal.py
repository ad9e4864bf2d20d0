"""Who is asking."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from retinue.errors import Forbidden, InputError
from retinue.kernel.projection import Audience
from retinue.runtime.options import check_ids


@dataclass(frozen=True)
class Principal:
    """Without a `tenant`, and with the scope `admin`, it is the operator. With one, `admin` is every scope within it.

    Its `context` overrides that of a request.
    """

    tenant: str | None = None
    user: str | None = None
    scopes: Collection[str] = ("run",)
    context: Mapping[str, Any] = field(default_factory=dict)
    key: str | None = None
    """The id of the key that it came from."""

    def __post_init__(self) -> None:
        check_ids(tenant=self.tenant, user=self.user)
        if isinstance(self.scopes, str):
            raise InputError('scopes is a list of names, such as ["run"].')

    @property
    def is_operator(self) -> bool:
        return self.tenant is None and "admin" in self.scopes

    @property
    def is_end_user(self) -> bool:
        """It may see nothing but its user's own."""
        return self.user is not None and set(self.scopes) <= {"run"}

    @property
    def audience(self) -> Audience:
        return "operator" if self.is_operator else "user" if self.is_end_user else "tenant"

    def has(self, scope: str) -> bool:
        """Besides real scopes there are "any", and "operator"."""
        if scope == "operator":
            return self.is_operator
        return scope == "any" or scope in self.scopes or "admin" in self.scopes

    def agrees_with(self, context: Mapping[str, Any]) -> bool:
        return all(context.get(name) == value for name, value in self.context.items())

    def require(self, *any_of: str) -> None:
        if not any(map(self.has, any_of)):
            names = " or ".join(f'"{scope}"' for scope in any_of)
            raise Forbidden(
                "only the operator may do that." if "operator" in any_of else f"that needs the scope {names}."
            )
