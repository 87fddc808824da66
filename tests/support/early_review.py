"""densiflow, but a worker names the unused tables of its settings as soon as it has readings."""

import runpy

from densiflow.agents import route

route.TABLES_REVIEW_S = 0.0
runpy.run_module("densiflow", run_name="__main__")
