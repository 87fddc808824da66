"""Which sensor changed: the `peer`, `drift`, `stuck` and `silent` alerts."""
