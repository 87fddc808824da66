"""The parts of the Python API that take settings and data frames: `Window`, `Monitor` and `replay`."""
