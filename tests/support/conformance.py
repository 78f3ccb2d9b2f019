"""Which of the shipped conformance tests run on which CLI. The shipped tests have no marks of this project's."""

import pytest

from activecli._providers import resolve
from activecli.testing._conformance.needs import lacking
from tests.support.clis import cli_of
from tests.support.traits import TRAITS

_SHIPPED = "activecli.testing._conformance"
pytest.register_assert_rewrite(*(f"{_SHIPPED}.{part}" for part in ("_async", "_sync", "misbehaviour", "safety")))

_QUICK = "claude", "codex"
_ALL = *_QUICK, "gemini", "opencode"
_WITH_GEMINI = *_QUICK, "gemini"
# The CLIs on which a test runs without --thorough, by the start of its name and, after a colon, a parameter.
# The first entry that fits counts. With none, it runs on the quick ones.
_BY_DEFAULT = {
    "test_a_fork_and_its_parent": _WITH_GEMINI,
    "test_edits_have_diffs:ask-before-edit": _ALL,
    "test_a_form_is_submitted": _ALL,
    "test_a_mode_is_a_ceiling": _ALL,
    "test_a_mode_that_is_not_declared": _ALL,
    "test_a_handler_decides_each_request": _WITH_GEMINI,
    "test_an_interrupt_withdraws": _ALL,
    "test_ending_a_turn_ends:interrupt": _ALL,
    "test_an_api_error_raises": _WITH_GEMINI,
    "test_events_tell_the_whole_turn": _ALL,
    "test_prompts_reach_the_model": _WITH_GEMINI,
    "test_answers_are_typed": _ALL,
    "test_python_tools_run_unasked": _WITH_GEMINI,
    "test_the_result_is_the_final:commentary": ["codex"],
    "test_the_result_is_the_final:dropped-stream": ["claude"],
    "test_the_result_is_the_final:error-in-the-stream": ["codex"],
    "test_the_result_is_the_final:full-context": ["claude"],
    "test_the_result_is_the_final": [],
    "test_a_turn_without_an_answer:blocked-prompt": ["gemini"],
    "test_a_turn_without_an_answer:cut-off": ["claude", "opencode"],
    "test_a_turn_without_an_answer:refusal": ["codex"],
    "test_a_turn_without_an_answer:usage-limit": _QUICK,
    "test_an_empty_reply": [],
    "test_a_batch": [],
    "test_with_no_mode": [*_QUICK, "opencode"],
    "test_an_unattended_job:dont-ask": _QUICK,
    "test_an_unattended_job": [],
    "test_a_budget_stops:max_tokens": [*_QUICK, "opencode"],
    "test_a_budget_stops": [],
}


def _is_shipped(item):
    return getattr(item, "function", None) is not None and item.function.__module__.startswith(_SHIPPED)


def _runs_by_default(item):
    for key, clis in _BY_DEFAULT.items():
        start, _, parameter = key.partition(":")
        if item.name.startswith(start) and parameter in item.callspec.id:
            return cli_of(item) in clis
    return cli_of(item) in _QUICK


def pytest_itemcollected(item):
    if _is_shipped(item):
        item.add_marker(pytest.mark.timeout(300))
        if not _runs_by_default(item):
            item.add_marker(pytest.mark.thorough(cli_of(item)))


def pytest_collection_modifyitems(config, items):
    """Leaves out what a provider does not declare. A skip would fail CI."""

    def applies(item):
        if not _is_shipped(item):
            return True
        capabilities = resolve(TRAITS[cli_of(item)].SUBJECT.provider).capabilities
        return not lacking(item.function, item.callspec.params, capabilities)

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
