"""Batching, fencing, checkpoints and topics: the only package that touches Faust's private hooks."""
