"""One module for each benchmark, with a docstring, `ROUNDS`, and `measure(contender)` for one run's figures."""
