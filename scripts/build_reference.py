"""Generate docs/api.md from the facades' exports and their docstrings.

python scripts/build_reference.py            write the page
python scripts/build_reference.py --check    write nothing; exit 1 if it has drifted, or an export has no docstring
"""

import importlib
import inspect
import sys
import types
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
FACADES = "activecli", "activecli.claude", "activecli.host", "activecli.testing"
INTRODUCTION = """# API reference

Every name that the four facades export. These, and the modules of `activecli.integrations`
([frameworks](frameworks.md), [web](web.md), [tracing](observability.md), [notebooks](notebooks.md)), keep working in
later releases. Import from them, and not from the modules behind them. `activecli.adapter` and `activecli.toolkit` are
provisional.

An `Async` twin has the same members as its blocking class, with `await` where they wait, and `aclose()` for `close()`.
`scripts/build_reference.py` generates this page from the source.
"""


def summary(thing: object) -> str:
    own = vars(thing).get("__doc__") if isinstance(thing, type) else thing.__doc__
    return " ".join((own or "").strip().partition("\n\n")[0].split())


def parameters(function: object) -> str:
    """Names and defaults. The types are in the package, for editors and type checkers."""
    given = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    shown = [one.replace(annotation=one.empty) for one in given if not one.name.startswith("_")]
    return str(inspect.Signature(shown, __validate_parameters__=False)).replace("<factory>", "...")


def describe(name: str, kind: type, exported: set[type], twin: bool) -> list[str]:
    ours = [base for base in kind.__mro__ if base.__module__.startswith("activecli")]
    bases = [base for base in ours[1:] if base in exported]
    own = [base for base in ours if not any(issubclass(other, base) for other in bases)]
    init = vars(own[0]).get("__init__") or next(
        (vars(base)["__init__"] for base in own if "__init__" in vars(base)), None
    )
    made_here = init is not None and not any(
        "_state" in str(hint) or "Engine" in str(hint) for hint in init.__annotations__.values()
    )
    made_here = made_here and not hasattr(kind, "open") and not issubclass(kind, BaseException)
    notes = [f"`{name}{parameters(init)}`.", summary(kind)] if made_here else [summary(kind)]
    notes += [f"A kind of `{bases[0].__name__}`."] if bases else []
    fields, methods = {}, {}
    for base in reversed(own):
        fields |= dict.fromkeys(inspect.get_annotations(base)) | dict.fromkeys(getattr(base, "_member_names_", ()))
        for member, value in vars(base).items():
            if isinstance(value, property):
                fields[member] = None
            elif isinstance(value, types.FunctionType | classmethod | staticmethod) and not member.startswith("_"):
                methods[member] = f"- `{member}{parameters(getattr(kind, member))}` {summary(getattr(kind, member))}"
    if public := [f"`{field}`" for field in fields if not field.startswith("_")]:
        notes.append(f"Has {', '.join(public)}.")
    title = f"{name}, Async{name}" if twin else name
    return [f"### {title}", " ".join(notes), *filter(None, ["\n".join(map(str.rstrip, methods.values()))])]


def page() -> str:
    modules = list(map(importlib.import_module, FACADES))
    things = [getattr(module, name) for module in modules for name in module.__all__]
    exported = {thing for thing in things if isinstance(thing, type)}
    parts = [INTRODUCTION.strip()]
    for module in modules:
        parts += f"## {module.__name__}", summary(module)
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            if name.startswith("Async") and name.removeprefix("Async") in module.__all__:
                continue
            if not isinstance(thing, type | types.FunctionType):
                parts += f"### {name}", "A type alias."
            elif not summary(thing):
                sys.exit(f"{module.__name__}.{name} has no docstring.")
            elif isinstance(thing, type):
                parts += describe(name, thing, exported, f"Async{name}" in module.__all__)
            else:
                parts += f"### {name}", f"`{name}{parameters(thing)}`. {summary(thing)}"
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    text = page()
    if "--check" not in sys.argv:
        PAGE.write_text(text, encoding="utf-8", newline="\n")
    elif PAGE.read_text(encoding="utf-8") != text:
        sys.exit("docs/api.md is out of date: run `python scripts/build_reference.py`")
