"""What would break on its way to a model is refused early, or sent in a form that arrives."""

import json
from typing import Literal

import pytest

from activecli import Attachment, AttachmentError, Codex, Command
from activecli.testing import answer


def pdf(mebibytes):
    return b"%PDF-".ljust(mebibytes << 20)


def test_attachments_that_one_request_cannot_carry_are_refused_before_anything_starts(fake, project):
    (project / "big.pdf").write_bytes(pdf(26))
    with pytest.raises(AttachmentError, match="22 MiB"):
        Attachment(pdf(26), "application/pdf")
    with Command.open(fake.provider()) as command:
        for items in [project / "big.pdf"], [Attachment(pdf(13), "application/pdf")] * 2:
            with pytest.raises(AttachmentError, match="22 MiB"):
                command.ask("Read it", attachments=items)
    assert fake.launches == []
    assert "big.pdf" in Command.open(Codex).set_attachment(project / "big.pdf").to_payload()


def test_unicode_line_breaks_in_a_prompt_do_not_break_its_line(fake):
    message = "a\u2028b\u2029c\x85d\x0b\x1cé"
    with Command.open(fake.provider()).set_message(message) as command:
        [line] = command.to_payload().splitlines()
        assert json.loads(line)["message"]["content"] == message
        adapter = command.provider.adapter(command._spec().setup, {})
        adapter.send({"text": message})
        assert len(b"".join(adapter.outgoing).decode().splitlines()) == 1
        command.ask()
    assert fake.prompts == [message]


def test_a_literal_of_mixed_types_is_a_typed_answer(agent_script):
    agent_script.add(answer("a"), answer(None))
    with Command.open(agent_script.provider()) as command:
        assert [command.ask("Which?", output=Literal["a", None]).output for _ in range(2)] == ["a", None]
