"""A turn's changes to files, and a change of provider, in a notebook."""

from activecli import ContextEvent, FileChange, ProviderChangedEvent, Result, ResultEvent, ToolCallEvent
from activecli.testing import fail, say, usage_limit, write
from tests.integrations.test_notebook import HOSTILE, Markup, kernel  # noqa: F401
from tests.integrations.test_notebook_live import GREEN, RED, coloured, view_of, words


def added(path, lines):
    return FileChange(path, "added", f"--- /dev/null\n+++ b/f\n@@ -0,0 +1,{len(lines)} @@\n+" + "\n+".join(lines))


def html_of(*changes):
    return Result(text="", changes=changes)._repr_html_()


def test_changes_are_coloured_and_folded_when_long():
    change = FileChange("a.py", "modified", "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-old\n+new\n")
    for html in html_of(change), view_of(ResultEvent(result=Result(text="", changes=(change,)))).html():
        assert (coloured(html, GREEN), coloured(html, RED), html.count("<details open")) == (["+new"], ["-old"], 2)
        assert "Changes 1 filea.py modified +1 -1" in Markup(html).text
    assert "<details open" not in html_of(added("long", ["x"] * 31)) + html_of(added("wide", ["x" * 10_000]))
    assert ("no file changed" in html_of(), "change" in Result(text="")._repr_html_()) == (True, False)
    picture = html_of(FileChange("a.png", "added", "diff --git a/a.png b/a.png\nGIT binary patch\nliteral 3\nKcmZQ\n"))
    assert ("(binary)" in picture, "KcmZQ" in picture) == (True, False)


def test_changes_are_bounded_and_stay_text():
    html = html_of(*(added("d/" * 1000 + str(n), ["<" * 100] * 500) for n in range(150)))
    assert len(html) < 300_000
    assert all(text in html for text in ("150 files", "50 more files", "The diff is in .changes"))
    change = ProviderChangedEvent(provider=HOSTILE, reason=HOSTILE)
    markup = Markup(html_of(FileChange(HOSTILE, HOSTILE, HOSTILE)) + view_of(change).html())
    assert markup.tags <= {"div", "details", "summary", "b", "i", "code", "pre", "span"}
    assert {name for name, _ in markup.attributes} <= {"class", "style", "open"}


def test_a_change_of_provider_ends_what_the_last_one_had_running():
    change = ProviderChangedEvent(provider="codex", reason="Out of quota")
    view = view_of(ToolCallEvent(id="1", name="shell"), ContextEvent(used=5, window=10), change)
    assert words(view) == "shell unfinishedGoing on with codex Out of quotaworking…"


def test_the_magic_takes_checkpoints_and_a_fallback(kernel, agent_script):  # noqa: F811
    agent_script.add(write("a.txt", "a"), usage_limit(), say("Done."), write("b.txt", "b"), fail(400))
    kernel.run("%load_ext activecli")
    shown = kernel.run("%%agent --permissions auto-edit --checkpoints --fallback claude:haiku\nWrite")[-1]
    assert all(text in Markup(shown).text for text in ("Going on with claude", "Changes 1 filea.txt added"))
    kernel.run("%agent --no-checkpoints", error="UsageError")
    kernel.run("%agent --fallback none", error="UsageError")
    kernel.run("%agent --new --fallback nobody", error="UsageError")
    shown = kernel.run("%%agent --new\nWrite", error="TurnFailedError")
    assert "Changes 1 fileb.txt added" in Markup("".join(shown)).text
