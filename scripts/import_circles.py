"""A contract for import-linter that fails on any circle of imports between modules.

The built-in `acyclic_siblings` misses a circle through a package's `__init__`, and reports packages that import each
other although no modules do.
"""

from graphlib import CycleError, TopologicalSorter

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output
from importlinter.application import contract_utils


def lineage(module: str) -> set[str]:
    """The module and the packages that hold it."""
    parts = module.split(".")
    return {".".join(parts[:end]) for end in range(1, len(parts) + 1)}


def loaded_by(graph: ImportGraph, module: str) -> list[str]:
    """What the module imports, and each `__init__` that runs on the way there, less those above the module itself."""
    named = graph.find_modules_directly_imported_by(module)
    return sorted(named | ({package for name in named for package in lineage(name)} - lineage(module)))


class NoCircles(Contract):
    ignored_imports = fields.SetField(subfield=fields.ImportExpressionField(), required=False)

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        contract_utils.remove_ignored_imports(graph, self.ignored_imports, contract_utils.AlertLevel.ERROR)
        imports = {module: loaded_by(graph, module) for module in sorted(graph.modules)}
        circles = []
        while True:
            try:
                TopologicalSorter(imports).prepare()
                return ContractCheck(kept=not circles, metadata={"circles": circles})
            except CycleError as error:
                circles.append(circle := error.args[1][::-1])
                imports[circle[0]].remove(circle[1])

    def render_broken_contract(self, check: ContractCheck) -> None:
        for circle in check.metadata["circles"]:
            output.print_error(" -> ".join(circle), bold=False)
