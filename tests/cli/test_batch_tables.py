"""Tables as people save them going into a batch, and the rows that come out."""

import csv
import enum
import io
import json
from dataclasses import dataclass

import pandas as pd
import pytest

from activecli import Job, Result, Usage
from activecli.cli._exit import UsageError
from activecli.cli._jobs_file import read_jobs
from activecli.cli._results_file import ResultsFile
from activecli.errors import CliNotFoundError, TurnFailedError
from activecli.jobs import Outcome

ROWS = [["id", "message", "timeout", "owner"], ["007", 'Say "é", then;\nstop', "1.5", "Ada"], ["8", "b", "", ""]]
JOBS = [(Job('Say "é", then;\nstop', id="007", timeout=1.5), {"owner": "Ada"}), (Job("b", id="8"), {"owner": ""})]
FIXED = ["index", "id", "ok", "error", "provider", "model", "text", "cost_usd", "tokens", "diff", "replayed"]


def saved(rows=ROWS, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="jobs.csv", form=None, template=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [entry[1:] for entry in read_jobs(str(tmp_path / name), form, tmp_path, template)]

    return read


SAVED = {
    "clean": saved(),
    "bom and crlf": saved().replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons and a decimal comma": saved(delimiter=";").replace("1.5", "1,5"),
    "declared separator": "sep=;\r\n" + saved(delimiter=";"),
    "unicode text": saved(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "blank rows": saved([[], [""] * 4, *ROWS[:2], [""] * 4, [" "], [], ROWS[2], [""] * 9]),
    "empty columns": saved([[*row, "", ""] for row in ROWS]),
    "odd header": saved([[" ID", "Prompt ", "TimeOut", " owner "], *ROWS[1:]]),
    "padded": 'id, message, timeout, owner\n007, "Say ""é"", then;\nstop", 1.5, Ada\n8, b, , \n',
    "joined": ("\ufeff" + saved(ROWS[:2]) + "\ufeff" + saved(ROWS[::2])),
}


@pytest.mark.parametrize("name", ["jobs.csv", "JOBS.TSV", "jobs.txt"])
@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, how, name):
    assert read(SAVED[how], name) == JOBS


def test_odd_names_and_quoted_code_are_read_as_they_were_saved(read):
    assert read("message,Urgent?\nhi,x", "a") == read("Urgent?;message\nx;hi", "a") == [(Job("hi"), {"Urgent?": "x"})]
    cells = ["def f():\n\treturn 1", ' "a', "one\ntwo, three"]
    for separator in ",\t":
        table = saved([["message", "code"], *(["a", cell] for cell in cells)], delimiter=separator)
        assert read(table) == [(Job("a"), {"code": cell}) for cell in cells]


def test_json_is_a_table_too(read, tmp_path):
    objects = [
        {"ID": "007", "Message": ROWS[1][1], "timeout": 1.5, "owner": "Ada"},
        {"id": 8, "prompt": "b", "owner": ""},
    ]
    assert read("\n".join(map(json.dumps, objects)), "jobs") == read(json.dumps(objects), "jobs") == JOBS
    assert read(json.dumps(objects, indent=1), "jobs.json") == JOBS
    assert [entry.line for entry in read_jobs(str(tmp_path / "jobs.json"), None, tmp_path)] == [2, 8]


def test_one_column_long_cells_and_the_other_fields(read, tmp_path):
    long = "x" * 300_000
    assert read(f'message\na, b; c\n,\n"d, e"\n{long}') == [(Job(each), {}) for each in ("a, b; c", "d, e", long)]
    assert read("message;cost, in USD\na;1,5") == [(Job("a"), {"cost, in USD": "1,5"})]
    assert read(",message,mode,model_id\n0,a,b,c") == [(Job("a"), {"column 1": "0", "mode": "b", "model_id": "c"})]
    paths = [str(tmp_path), str(tmp_path / "jobs.csv")]
    table = saved(
        [["message", "Working Dir", "Model", "provider", "attachments"], ["a", ".", "m", "codex", "\n".join(paths)]]
    )
    assert read(table) == [(Job("a", working_dir=".", model="m", provider="codex", attachments=paths), {})]


@pytest.mark.parametrize(
    "lines",
    [
        ["Check the subject, message, and footer", "Check the title, body, and links"],
        ["Explain model, id, timeout", "Explain a, b, c"],
        ["Add columns for name, message, id, and date", "Add a, b, c, d"],
        ["Translate: hello,message,world", "Translate: a,b,c"],
        ["Review\tauth.py", "Review\tbilling.py"],
        ['"Unclosed, quote', ",,,", "message"],
        ["[urgent] fix it", "sep=;"],
        ["model", "id"],
        ["Fix the bug", "Check the subject, message, and footer", "Log time, message, and level"],
        ["Message, then call, the owner", "Model, view, controller: explain"],
    ],
)
def test_prompts_that_look_a_little_like_a_table_stay_prompts(read, lines):
    assert read("\n".join(lines), "prompts.txt") == [(Job(line), {}) for line in lines]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ('id,message\n1,"a\nb"\n2,a, b', "a.csv", "line 4: it has 3 cells, and the header names 2"),
        ("id,message,\n1,a, b", "a.csv", "line 2: it has 3 cells"),
        ("id,message,owner\n1,a\nb,Ada", "a.csv", "line 2: it has 2 cells"),
        ('sep=,\nid,message\n1,"a\n2,b\n', "a.csv", "line 3: a cell opens with a quote"),
        ('id,message\n1,"a\n2,"b"\n', "a.csv", "line 2: a cell opens with a quote"),
        ("message,a,a\n1,2,3", "a.csv", "line 1: the column 'a' is there twice"),
        ("message,Message\n1,2", "a.csv", "line 1: message is given twice"),
        ("id,message\n1,a\nmessage,id\nb,2", "a.csv", "line 3: it repeats the header"),
        ("message\na\nmessage\nb", "a.csv", "line 3: it repeats the header"),
        ("My jobs,\nid,message\n1,a", "a.csv", 'line 1: the header, which must be the first row, has no "message"'),
        ("id,path\n1,a", "a.txt", "--template.*'id', 'path'"),
        ("message,owner name\nhi, there,Ada", "a", "line 2: it has 3 cells"),
        ("id,file path\n1,a,b", "a", "--template"),
        ("owner, message, due date\nAda, hi, x", "a", "line 1: .* may be a header or a prompt"),
        ("My sheet,,\nid,message,owner\n1,hi,Ada", "a", "line 2: it looks like a header"),
        ("Jobs\n\nof May\nUrgent?\tPrompt\nx\thi", "a", "line 4: it looks like a header"),
        ('id,message,n\n1, "a, b"', "a.csv", "line 2: a space stands before the quote"),
        ('id\tmessage\n1\t"Explain\n\n2\tit is 5"\n3\tok', "a.tsv", "line 2: .* may be one row or several"),
        ("prompt\na", "a.txt", "line 1: 'prompt' may be a header or a prompt"),
        ("a;message;b,message,c\n", "a.csv", "line 1: either ',' or ';'"),
        ("message;timeout\na;1,500", "a.csv", "line 2: the timeout '1,500' may have"),
        ("message;timeout\na;1.500", "a.csv", "line 2: the timeout '1.500' may have"),
        ("message,timeout\na,5 min", "a.csv", "line 2: timeout must be a number"),
        ("id,message\n1,", "a.csv", "line 2: the message is blank"),
        ("id,message\n1,a\n1 ,b", "a.csv", "line 3: the id '1' is also on line 2"),
        ("message,workdir\na,b", "a.csv", "line 1: unknown key 'workdir' looks like 'working_dir'"),
        ('{"message": "a", "modle": "b"}', "a.jsonl", "line 1: unknown key 'modle' looks like 'model'"),
        ('[\n"a",\n3]', "a.json", "line 3: it must be one object"),
        ("[" * 100_000, "a.json", "line 1: the JSON array cannot be read"),
        ("id,message\n", "a.csv", "has no prompts"),
        ("", "a.csv", "has no prompts"),
        (b"message\ncaf\xe9", "a.csv", "line 2 .* is not UTF-8"),
        (b"PK\x03\x04\x14\x00\xff", "a.xlsx", "is a workbook.*Save the sheet as CSV"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_ambiguous_file_is_refused_with_its_cause(read, content, name, cause):
    with pytest.raises(UsageError, match=cause):
        read(content, name)


def test_a_template_takes_cells_as_text_and_leaves_only_id_a_field(read):
    own = {"Path": "{n} \\1", "n": "007", "model": "-x", "a.b": " c"}
    table = saved([["id", *own], ["1", *own.values()]])
    assert read(table, "jobs", template="{{{path}}} {n} {a.b} {id}") == [(Job("{{n} \\1} 007  c 1", id="1"), own)]
    [(job, _)] = read('[{"v": 3.10, "n": null, "l": ["é"]}]', "jobs", template="{v}|{n}|{l}")
    assert job.message == '3.10||["é"]'


@pytest.mark.parametrize(
    "template", ["{a.__class__}", "{a[0]}", "{a!r}", "{a:>9}", "{0}", "{}", "{a", "a}", "$a", "{b}"]
)
def test_a_template_is_no_format_string(read, template):
    with pytest.raises(UsageError, match="--template"):
        read("a,b\n1,", template=template)


class Level(enum.StrEnum):
    HIGH = "high"


@dataclass
class Review:
    level: Level
    places: list[int]
    by: dict[str, str]
    ok: bool | None = None


def answered(output, text="t"):
    result = Result(text=text, output=output, provider="claude", model="m", usage=Usage(input_tokens=3))
    return Outcome(index=1, job=Job("a", id="x"), result=result, cost_usd=0.5)


@pytest.mark.parametrize(
    ("output", "columns"),
    [
        (None, {}),
        (0, {"output": 0}),
        (Level.HIGH, {"output": "high"}),
        ([{"a": "é"}], {"output": '[{"a":"é"}]'}),
        (
            Review(Level.HIGH, [1], {"a": "b"}),
            {"output.level": "high", "output.places": "[1]", "output.by": '{"a":"b"}', "output.ok": None},
        ),
    ],
)
def test_a_row_is_flat(output, columns):
    row = answered(output).to_row()
    fixed = zip(FIXED, [1, "x", True, None, "claude", "m", "t", 0.5, 3, None, False], strict=True)
    assert list(row.items()) == [*fixed, *columns.items()]
    assert {type(value) for value in row.values()} <= {str, int, float, bool, type(None)}


def test_a_failed_job_has_a_row_with_what_it_used():
    error = TurnFailedError("no", result=answered(None).result)
    row = Outcome(index=0, job=Job("a"), error=error).to_row()
    assert list(row.values()) == [0, None, False, "TurnFailedError: no", "claude", "m", None, None, 3, None, False]


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("OUT.TSV", "\t")])
def test_no_cell_is_a_formula_and_numbers_stay_numbers(tmp_path, name, separator):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", "\r=1", " \n=1", "\uff1d1", "- item", "-1\n"]
    harmless = ["-4", "+1.5e3", "-0,5", "007", "a;=1", 'é "q"\nb']
    table = ResultsFile(str(path := tmp_path / name), None, ["=own"], [])
    for text in formulas + harmless:
        table.add(answered({"n": -1.5, "s": text}, text), {"=own": text})
    frame = pd.read_csv(path, sep=separator)
    for column in "text", "output.s", "'=own":
        assert list(frame[column]) == [f"'{text}" for text in formulas] + harmless
    assert set(frame["output.n"]) == {-1.5}
    assert path.read_bytes().startswith(b"\xef\xbb\xbfindex")
    assert b'"a;=1"' in path.read_bytes()


def test_every_column_is_there_whatever_came_first(tmp_path):
    (path := tmp_path / "out.csv").write_text("earlier")
    schema = {"$ref": "#/$defs/a", "$defs": {"a": {"properties": {"named": {}}}}}
    own = {"ok": "1", "input.ok": "2", "output.late": "3"}
    table = ResultsFile(str(path), schema, own, [])
    table.start()
    table.add(Outcome(index=0, job=Job("a"), error=CliNotFoundError("gone")), {})
    assert path.read_text() == "earlier"
    many = {f"k{number}": number for number in range(300)}
    for output in {"named": "a\r\n"}, {"late": 2}, many, {"late": 4}:
        table.add(answered(output), own)
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert list(frame) == [
        *FIXED,
        "output.named",
        "input.input.ok",
        "input.ok",
        "input.output.late",
        "output.late",
        "output",
    ]
    assert list(frame["output.named"]) == ["", "a\r\n", "", "", ""]
    assert list(frame["output.late"]) == ["", "", "2", "", "4"]
    assert json.loads(frame["output"][3]) == many
    assert frame["error"][0] == "CliNotFoundError: gone"
    assert list(tmp_path.iterdir()) == [path]
