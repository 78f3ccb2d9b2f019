"""Types and functions as schemas, and values on their way back. No process is needed to refuse a wrong one."""

import dataclasses
import enum
import functools
import json
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import jsonschema
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typing_extensions import TypeAliasType

from activecli import Claude, Codex, Command, Gemini, StructuredOutputError
from activecli._host.bridge import Bridge
from activecli._typed import schemas
from activecli._typed.output import Output
from activecli._typed.shapes import Mismatch
from activecli._typed.tools import Tool


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Cat:
    name: str
    lives: int = 9


@dataclasses.dataclass
class Dog:
    name: str
    tricks: list[str] = dataclasses.field(default_factory=list)


class Owner(pydantic.BaseModel):
    age: int = pydantic.Field(gt=0)
    colour: Colour = Colour.RED


class Note(TypedDict):
    title: str
    tag: NotRequired[str]


class Tree(msgspec.Struct):
    children: list["Tree"]


T = TypeVar("T")
Pet = TypeAliasType("Pet", Cat | Dog)


@dataclasses.dataclass(frozen=True, slots=True)
class Home:
    """Where pets live."""

    rooms: Annotated[int, "How many rooms", msgspec.Meta(gt=0)]
    pets: list[Cat | Dog] = dataclasses.field(default_factory=list)
    colour: Colour = Colour.RED

    def __post_init__(self):
        if len(self.pets) > self.rooms:
            raise ValueError("too many pets")


class Visit(TypedDict):
    home: Home
    pet: "NotRequired[Annotated[Pet, 'Who is ill']]"


class Bill(msgspec.Struct, tag=True, rename="camel", forbid_unknown_fields=True):
    for_pet: Cat | Dog | None = None


class Pair(NamedTuple):
    pet: Cat | Dog
    count: int = 1


@dataclasses.dataclass
class Box(Generic[T]):
    items: list[T]
    guard: Cat | Dog


@dataclasses.dataclass
class Sum:
    left: "Sum | Product | int"
    sign: Literal["+"]


@dataclasses.dataclass
class Product:
    left: "Sum | Product | int"
    sign: Literal["*"]


REX = '{"name": "Rex", "tricks": []}'

LEAVES = [
    (int, st.integers(-(2**53), 2**53)),
    (str, st.text(max_size=8)),
    (bool, st.booleans()),
    (float, st.floats(allow_nan=False, allow_infinity=False)),
    (Colour, st.sampled_from(Colour)),
    (Literal["a", "b"], st.sampled_from("ab")),
    (Owner, st.builds(Owner, age=st.integers(1, 99))),
    (Cat | Dog, st.sampled_from([Cat("a", 1), Dog("b")])),
    (Annotated[int, "A count"], st.integers(0, 9)),
]


@st.composite
def kinds(draw, name="T", depth=0):
    """A type, and a strategy for its values."""
    form = draw(st.integers(0, 7 if depth < 3 else 0))
    if form == 0:
        return draw(st.sampled_from(LEAVES))
    (one, ones), (other, others) = draw(kinds(name + "a", depth + 1)), draw(kinds(name + "b", depth + 1))
    if form <= 4:
        return [
            (list[one], st.lists(ones, max_size=2)),
            (dict[str, one], st.dictionaries(st.text(max_size=3), ones, max_size=2)),
            (tuple[one, other], st.tuples(ones, others)),
            (one | None, st.none() | ones),
        ][form - 1]
    fields = [("type", one), ("required", other)]  # Named as keywords of a schema are.
    kind = [dataclasses.make_dataclass, msgspec.defstruct, lambda *_: TypedDict(name, dict(fields))][form - 5](
        name, fields
    )
    return kind, st.fixed_dictionaries({"type": ones, "required": others}).map(lambda values: kind(**values))


def check_strict(node):
    assert not {"prefixItems", "oneOf", "allOf", "default", "$schema"} & node.keys()
    assert {"type", "anyOf"} & node.keys() or node.keys() == {"$ref"}
    if node.get("type") == "object":
        assert (node["required"], node["additionalProperties"]) == (list(node["properties"]), False)
    return node


@settings(max_examples=60)
@given(st.data())
def test_values_survive_schema_wire_and_decoding(data):
    kind, values = data.draw(kinds())
    value = data.draw(values)
    output = Output(kind)
    sent = msgspec.to_builtins(value, enc_hook=lambda model: model.model_dump(mode="json"))
    text = json.dumps({"value": sent} if output._wrapped else sent)
    strict = Codex().native_schema(output.schema)
    for schema in filter(None, (output.schema, Claude().native_schema(output.schema), strict)):
        assert schema["type"] == "object"
        jsonschema.validate(json.loads(text), schema)
    if strict:
        schemas.rewrite(strict, check_strict)
    assert output.decode(text) == value
    assert output.decode(f"Here it is:\r\n```json\r\n{text}\r\n```\r\nDone.") == value


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Cat | Dog, '{"value": {"name": "a", "tricks": ["sit"]}}', Dog("a", ["sit"])),
        (list[Cat | Dog], '[{"name": "a", "lives": 1}]', [Cat("a", 1)]),
        (Cat, '{"name": "a", "lives": null}', Cat("a")),
        (list[Cat], 'Sure:\n[{"name": "a", "lives": 2.0}]', [Cat("a", 2)]),
        (list[Path], '["a/b"]', [Path("a/b")]),
        (Note, 'The note is {"title": "t", "tag": null}.', {"title": "t"}),
        (Tree, '{"children": [{"children": []}]}', Tree([Tree([])])),
        (Cat, '```\n{"name": "draft"}\n```\nOr better:\n```json\n{"name": "final"}\n```', Cat("final")),
        ({"type": "array", "items": {"anyOf": [{"type": "integer"}, {"$ref": "#"}]}}, "[1, [2]]", [1, [2]]),
        (Home, f'{{"rooms": 2, "pets": [{REX}, {{"name": "a"}}], "colour": null}}', Home(2, [Dog("Rex"), Cat("a")])),
        (Visit, '{"home": {"rooms": 1.0}}', {"home": Home(1)}),
        (Visit, f'{{"home": {{"rooms": 1}}, "pet": {REX}}}', {"home": Home(1), "pet": Dog("Rex")}),
        (Bill | Home, f'{{"type": "Bill", "forPet": {REX}}}', Bill(Dog("Rex"))),
        (Pair, f"[{REX}]", Pair(Dog("Rex"))),
        (Box[Path], f'{{"items": ["a"], "guard": {REX}}}', Box([Path("a")], Dog("Rex"))),
        (tuple[Colour, Owner], '["blue", {"age": 1}]', (Colour.BLUE, Owner(age=1))),
        (Pet, REX, Dog("Rex")),
        ({"prefixItems": [{"type": "integer"}], "items": {"$ref": "#/prefixItems/0"}}, "[1, 2]", [1, 2]),
        ({"items": {"$ref": "#/$defs/Any%3CT%3E"}, "$defs": {"Any<T>": {}}}, "[1]", [1]),
    ],
)
def test_an_answer_is_found_and_decoded(kind, text, value):
    assert Output(kind).decode(text) == value


@pytest.mark.parametrize(
    ("kind", "text", "path"),
    [
        (Cat, "I could not say.", "$"),
        (list[pydantic.PositiveInt], "[1, -5]", "$[1]"),
        (
            dataclasses.make_dataclass("Page", [("size", Annotated[int, pydantic.Field(le=9)])]),
            '{"size": 10}',
            "$.size",
        ),
        (Cat, "[" * 100_000, "$"),
        (list[Cat], '[{"name": "a"}, {"name": 1}]', "$[1].name"),
        (dict[str, list[Owner]], '{"k": [{"age": 0}]}', "$[...][0].age"),
        ({"properties": {"n": {"minimum": 3}}, "type": "object"}, '{"n": 1}', "$.n"),
        (Visit, '{"home": {"rooms": 0}}', "$.home.rooms"),
        (Visit, '{"home": {"rooms": 1, "pets": [{"name": 1}]}}', "$.home.pets[0].name"),
        (Visit, f'{{"home": {{"rooms": 1, "pets": [{REX}, {REX}]}}}}', "$.home"),
        (Bill, '{"type": "Bill", "other": 1}', "$"),
        (Box[int], f'{{"items": ["a"], "guard": {REX}}}', "$.items[0]"),
    ],
    ids=range(12),
)
def test_a_mismatch_has_the_text_and_the_path(kind, text, path):
    with pytest.raises(StructuredOutputError) as caught:
        Output(kind).decode(text)
    assert (caught.value.text, caught.value.path) == (text, path)


def test_the_description_of_a_field_reaches_the_model():
    def book(visit: Visit):
        return visit

    for schema in Output(Visit).schema, Tool(book).schema:
        visit, home = schema["$defs"]["Visit"], schema["$defs"]["Home"]
        assert (visit["required"], visit["properties"]["pet"]["description"]) == (["home"], "Who is ill")
        assert (home["description"], home["properties"]["colour"]["default"]) == ("Where pets live.", "red")
        assert home["properties"]["rooms"] == {
            "description": "How many rooms",
            "type": "integer",
            "exclusiveMinimum": 0,
        }
    assert Tool(book).bind({"visit": {"home": {"rooms": 1}, "pet": json.loads(REX)}})()["pet"] == Dog("Rex")


def test_a_recursive_union_is_read_without_trying_every_combination():
    output, value = Output(Product), 1
    for _ in range(40):
        value = Product(value, "*")
    text = msgspec.json.encode(value).decode()
    assert output.decode(text) == value
    with pytest.raises(StructuredOutputError):
        output.decode(text.replace("1", "true"))


@pytest.mark.parametrize("kind", [dict[str, int], Any, list[Any], {"type": "object"}])
def test_what_a_strict_schema_cannot_hold_is_asked_for_in_the_prompt(kind):
    assert Codex().native_schema(Output(kind).schema) is None


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        (subprocess.Popen, TypeError),
        (list[range], TypeError),
        (dataclasses.make_dataclass("Odd", [("pet", Cat | Dog | range)]), TypeError),
        ("Cat", TypeError),
        (Cat("an instance"), TypeError),
        ({"type": "thing"}, ValueError),
        ({"$ref": "other.json"}, ValueError),
    ],
)
def test_a_type_with_no_schema_is_refused_before_anything_runs(kind, error, fake):
    with Command.open(fake.provider()) as command, pytest.raises(error, match="output"):
        command.ask("hi", output=kind)
    assert (fake.launches, command.message) == ([], "hi")


@pytest.mark.parametrize("provider", [Claude, Codex, Gemini])
def test_the_previews_show_how_an_answer_is_asked_for(provider):
    command = Command.open(provider).set_message("hi")
    # Claude Code is given the schema in the handshake.
    for preview in [command.inspect] if provider is Claude else [command.to_payload, command.inspect]:
        assert ("lives" in preview(output=Cat), "lives" in preview()) == (True, False)
    with pytest.raises(TypeError, match="output"):
        command.to_argv(output=range)


def search(
    query: Annotated[str, "What to find"], /, pet: Cat | None = None, *, limit: int = 5, key: str = ""
) -> "Nope":  # noqa: F821
    """Search.

    Args:
        limit: The most to return.
    """
    return query, pet, limit, key


def test_a_tool_comes_from_its_signature_and_docstring():
    tool = Tool(functools.partial(search, key="secret"))
    assert (tool.name, tool.description.splitlines()[0], tool.schema["required"]) == ("search", "Search.", ["query"])
    described = {name: one.get("description") for name, one in tool.schema["properties"].items()}
    assert described == {"query": "What to find", "pet": None, "limit": "The most to return."}
    assert tool.bind({"query": "q", "pet": {"name": "a"}, "limit": None})() == ("q", Cat("a"), 5, "secret")
    for arguments, cause in ({}, "missing"), ({"query": 1}, r"\$\.query"), ({"query": "q", "key": "x"}, "no parameter"):
        with pytest.raises(Mismatch, match=cause):
            tool.bind(arguments)


def test_a_default_from_pydantic_gives_its_value_and_its_limits():
    def page(size: int = pydantic.Field(3, le=9)):
        return size

    assert Tool(page).bind({})() == 3
    with pytest.raises(Mismatch, match="less than or equal to 9"):
        Tool(page).bind({"size": 10})


def untyped(value): ...
def variadic(*values: int): ...
def opaque(value: subprocess.Popen): ...
def unresolved(value: "Missing"): ...  # noqa: F821
def generator():
    yield


@pytest.mark.parametrize(
    "tools", [[untyped], [variadic], [opaque], [unresolved], [generator], [lambda: 1], ["search"], search, [len]]
)
def test_a_function_with_no_schema_is_refused_at_open(tools):
    with pytest.raises(TypeError, match="tool"):
        Command.open(Claude, tools=tools)


def test_type_checkers_know_the_type_of_an_answer(tmp_path):
    program = tmp_path / "program.py"
    program.write_text("""
from dataclasses import dataclass
from typing import Any, Literal, assert_type
from activecli import AsyncCommand, Claude, Command

@dataclass
class Review:
    ok: bool

command = Command.open(Claude)
assert_type(command.ask("", output=Review).output, Review)
assert_type(command.send("", output=list[Review], timeout=1).result().output, list[Review])
assert_type(command.ask("", output=Literal["a", "b"]).output, Literal["a", "b"])
assert_type(command.ask("", output=int | None).output, int | None)
assert_type(command.ask("", output={"type": "object"}).output, Any)
assert_type(command.ask("").output, Any)

async def main() -> None:
    assert_type((await AsyncCommand.open(Claude).ask("", output=Review)).output, Review)
""")
    arguments = ["--strict", "--follow-imports=silent", "--cache-dir", str(tmp_path / "cache"), str(program)]
    done = subprocess.run([sys.executable, "-m", "mypy", *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_the_bridge_answers_only_the_holder_of_its_token():
    heard = threading.Event()
    bridge = Bridge(1000, heard.set)
    port, token = bridge.server["env"]["ACTIVECLI_BRIDGE_TOKEN"].split(":")
    try:
        for given_token, accepted in ("0" * 64, False), (token, True):
            with socket.create_connection(("127.0.0.1", int(port)), timeout=10) as client:
                client.sendall(f'{given_token}\n{{"id": 1}}\n'.encode())
                if accepted:
                    assert heard.wait(10)
                else:
                    assert client.recv(1) == b""
        assert [message for message, _ in bridge.inbox] == [{"id": 1}]
    finally:
        bridge.close()
