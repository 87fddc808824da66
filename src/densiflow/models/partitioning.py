"""Kafka's choice of a partition for a key, compiled, because a worker makes it for every output record."""

import numpy as np

from densiflow.models.arrays import Bytes, Ints
from densiflow.models.jit import jit

_SEED, _MULTIPLIER, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


def key_partitions(keys: list[bytes], partitions: int) -> Ints:
    """Where Kafka's Java client puts each key."""
    sizes = np.fromiter(map(len, keys), np.int64, len(keys))
    return _hashes(np.frombuffer(b"".join(keys), np.uint8), sizes) % partitions


@jit
def _hashes(keys: Bytes, sizes: Ints) -> Ints:
    """Of keys that lie end to end."""
    hashes, at = np.empty(len(sizes), np.int64), 0
    for i in range(len(sizes)):
        hashes[i] = _murmur2(keys[at : at + sizes[i]])
        at += sizes[i]
    return hashes


@jit
def _murmur2(key: Bytes) -> int:
    """Without the sign."""
    whole, state = len(key) // 4 * 4, _SEED ^ len(key)
    for at in range(0, whole, 4):
        word = int(key[at]) | int(key[at + 1]) << 8 | int(key[at + 2]) << 16 | int(key[at + 3]) << 24
        mixed = word * _MULTIPLIER & _WORD
        mixed = (mixed ^ mixed >> 24) * _MULTIPLIER & _WORD
        state = (state * _MULTIPLIER & _WORD) ^ mixed
    if whole < len(key):
        for at in range(whole, len(key)):
            state ^= int(key[at]) << 8 * (at - whole)
        state = state * _MULTIPLIER & _WORD
    state = (state ^ state >> 13) * _MULTIPLIER & _WORD
    return (state ^ state >> 15) & 0x7FFFFFFF
