"""That the tables given to OpenCode, with the library's verdicts, come to the strictest of all rules."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from activecli import Permissions
from activecli._providers.acp.opencode import rules
from activecli._providers.acp.opencode.rules import Rule

NAMES = "bash", "edit", "read", "webfetch", "git_push", "git_list", "db_push"
TARGETS = "a", "a b", "ab", "b", "x.env"
RULES = st.lists(
    st.builds(
        Rule,
        st.sampled_from(("*", "git*", "*_push", "git_????", *NAMES[:5])),
        st.sampled_from(("*", "*", "a", "a *", "a*", "*b", "*.env")),
        st.sampled_from(("allow", "ask", "deny")),
    ),
    max_size=5,
).map(tuple)


def as_opencode_reads(tables):
    return tuple(Rule(name, *entry) for name, table in tables.items() for entry in table.items())


@settings(max_examples=400)
@given(st.sampled_from([None, Permissions.PLAN, Permissions.DONT_ASK, Permissions.BYPASS]), RULES, RULES)
def test_opencode_allows_by_itself_only_what_every_list_allows(mode, users, project):
    base, limits = (rules.of_mode(mode), [users, project]) if mode else (rules.beyond(users), [project])
    given_to_it = as_opencode_reads(rules.tables(base, limits, []))
    for name in NAMES:
        for target in TARGETS:
            said = {rules.action(each, name, target) for each in (base, *limits)}
            if rules.action(given_to_it, name, target) == "allow":
                assert said <= {"allow", None}, (name, target)
            if rules.action(given_to_it, name, target) == "deny" and name in NAMES[:4]:
                assert "deny" in said, (name, target)


@settings(max_examples=400)
@given(RULES, RULES)
def test_a_subcommand_gets_no_rule_that_loosens(users, project):
    joined = (Rule("*", "*", "allow"), *users, *as_opencode_reads(rules.appended(users, project)))
    order = [None, "allow", "ask", "deny"].index
    for name in NAMES:
        for target in TARGETS:
            own, theirs, final = (order(rules.action(each, name, target)) for each in (users, project, joined))
            assert final >= own, (name, target)
            assert final > 1 or theirs <= 1, (name, target)


@pytest.mark.parametrize("action", ["ask", "deny"])
def test_a_rule_is_held_against_a_command_as_it_runs(action):
    own = [{"permission": "bash", "pattern": "git tag *", "action": action}]
    policy = rules.Policy(
        {"permission": {"bash": {"git tag *": action}}}, [{"name": "build", "permission": own}], (), ()
    )
    covered = ["git 'tag' a", 'git t"a"g', "git  tag\ta", "git status && git 2>&1 tag a", "git t?g a", "git * a"]
    others = ["git status", "git log 'tag'", "git add *.py", "git tags"]
    assert [each for each in covered + others if policy.may_restrict(Permissions.DONT_ASK, "", each)] == covered
