"""Payloads and files to readings."""
