"""Benchmarks of servers and workers on PostgreSQL."""
