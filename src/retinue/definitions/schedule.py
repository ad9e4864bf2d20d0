"""A schedule."""

from retinue.definitions.base import Definition, Slug


class Schedule(Definition):
    name: Slug = ""
