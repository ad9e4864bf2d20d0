"""The store on PostgreSQL."""

from retinue.store.postgres.database import Postgres

__all__ = ["Postgres"]
