"""The package's own names, as a program and as a type checker see them."""

import ast
import inspect

import activecli


def test_a_type_checker_sees_the_names_that_exist_and_no_others():
    [block] = [node for node in ast.parse(inspect.getsource(activecli)).body if isinstance(node, ast.If)]
    homes = {alias.asname or alias.name: line.module for line in block.body for alias in line.names}
    assert sorted(homes) == activecli.__all__
    for name, module in homes.items():
        assert getattr(activecli, name).__module__.startswith(module)
