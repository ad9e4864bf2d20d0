"""The OpenAPI document, made from the route table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from inspect import getdoc
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
from starlette.responses import Response

from retinue.server.problems import Failure
from retinue.server.routing import OPEN, Route

_REF = "#/components/schemas/"


def document(name: str, parts: Mapping[str, Sequence[Route]], root: str) -> dict[str, Any]:
    listed = [(part, route) for part, routes in parts.items() for route in routes if route.listed]
    shapes = list(dict.fromkeys([Failure, *(shape for _, route in listed for shape in _shapes(route).values())]))
    found, components = msgspec.json.schema_components(shapes, ref_template=_REF + "{name}")
    schemas, paths = dict(zip(shapes, found, strict=True)), dict[str, dict[str, Any]]()
    for part, route in listed:
        own = {role: schemas[shape] for role, shape in _shapes(route).items()}
        query = components[own["query"]["$ref"].removeprefix(_REF)] if "query" in own else {}
        operation = _operation(route, own, schemas[Failure]) | {
            "tags": [part],
            "parameters": [*_parameters(route, query)],
        }
        paths.setdefault(route.path.replace(":path", ""), {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": f"Retinue: {name}", "version": version("retinue")},
        "servers": [{"url": root or "/"}],
        "security": [{"key": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _shapes(route: Route) -> dict[str, Any]:
    shapes = {role: route.hints[role] for role in ("query", "body", "return") if role in route.hints}
    if get_origin(shapes["return"]) in (UnionType, Union):  # Its JSON comes first, and then a Response.
        shapes["return"] = get_args(shapes["return"])[0]
    if shapes.get("body") is bytes:
        shapes["body"] = Any
    return {role: shape for role, shape in shapes.items() if shape not in (Response, NoneType)}


def _operation(route: Route, own: Mapping[str, Any], failure: Any) -> dict[str, Any]:
    summary, _, details = (getdoc(route.handler) or "").partition("\n\n")
    content = {"application/json": {"schema": own["return"]}} if "return" in own else {}
    content |= {"text/event-stream": {"schema": {"type": "string"}}} if route.streams else {}
    statuses = [204] if route.hints["return"] is NoneType else [route.status, *[200] * route.streams]
    is_open = OPEN in route.scopes
    return {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": details if is_open else f"{details}\n\nScope: {' or '.join(route.scopes)}.".strip(),
        **({"security": []} if is_open else {}),
        **({"requestBody": {"content": {"application/json": {"schema": own["body"]}}}} if "body" in own else {}),
        "responses": {
            **{str(status): {"description": "Done.", "content": content} for status in statuses},
            "default": {"description": "An error.", "content": {"application/json": {"schema": failure}}},
        },
    }


def _parameters(route: Route, query: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for name in re.findall(r"{(\w+)", route.path):
        yield {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
    for name, schema in query.get("properties", {}).items():
        plain = next((each for each in schema.get("anyOf", ()) if each != {"type": "null"}), schema)
        described = {"description": schema["description"]} if "description" in schema else {}
        yield {"name": name, "in": "query", "required": name in query["required"], "schema": plain, **described}
    for name in route.headers:
        yield {"name": name, "in": "header", "schema": {"type": "string"}}
