"""Which sensor changed: the `peer`, `drift`, `spike`, `limit`, `stuck` and `silent` alerts.

`engine.py` is the way in. `intake.py` judges the last three kinds from each digest, and queues its
sub-windows. `rounds.py` brings those of a group into step, and `judging.py` takes each through `series.py`
and `life_cycle.py`. `explanations.py` puts the resulting verdicts in words.
"""
