"""Metrics, health, the live page and the report."""
