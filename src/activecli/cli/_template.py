"""`--template`: a message with `{column}` in it. Unlike `str.format`, a name is only a name and a cell only text."""

import re
from collections.abc import Iterable, Mapping

from activecli.cli._exit import UsageError

_BRACES = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


class Template:
    def __init__(self, text: str) -> None:
        self._text = text
        found = list(_BRACES.finditer(text))
        if lone := next((each for each in found if len(each[0]) == 1), None):
            raise UsageError(
                f"--template has a {lone[0]} at character {lone.start() + 1} that encloses no column's name. "
                "For the brace itself, write it twice."
            )
        self._names = [each[1] for each in found if each[1]]
        if not self._names:
            raise UsageError("--template names no column, so all jobs would be the same. Write one as {name}.")

    def columns(self, available: Iterable[str]) -> dict[str, str]:
        """The column that each name stands for: the one spelt exactly so, or else in another letter case."""
        known, columns = list(available), {}
        for name in self._names:
            alike = [each for each in known if each.strip().casefold() == name.strip().casefold()]
            if name not in known and len(alike) != 1:
                raise ValueError(
                    f"--template has {{{name}}}, which is not one of the columns: {', '.join(map(repr, known))}. "
                    "For a brace itself, write it twice."
                )
            columns[name] = name if name in known else alike[0]
        return columns

    def fill(self, cells: Mapping[str, str]) -> str:
        values = {name: cells[column] for name, column in self.columns(cells).items()}
        if not any(value.strip() for value in values.values()):
            raise ValueError(f"all that --template takes from it is blank: {', '.join(values)}")
        return _BRACES.sub(lambda found: values[found[1]] if found[1] else found[0][0], self._text)
