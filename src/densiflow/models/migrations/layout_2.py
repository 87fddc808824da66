"""The layout of format 2, which stored its arrays without one."""

import zlib
from importlib.resources import files

DESCRIPTION = zlib.compress(files(__package__).joinpath("layout_2.txt").read_bytes())
