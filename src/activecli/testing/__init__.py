"""Test code that drives an agent CLI, with no account and no network: a `Script` plays the model on loopback."""

from typing import TYPE_CHECKING

from activecli._lazy import exports as _exports

if TYPE_CHECKING:
    from activecli.testing._dialects.chat import ChatDialect as ChatDialect
    from activecli.testing._script import Script as Script
    from activecli.testing._steps import Request as Request
    from activecli.testing._steps import Step as Step
    from activecli.testing._steps import answer as answer
    from activecli.testing._steps import block_prompt as block_prompt
    from activecli.testing._steps import break_stream as break_stream
    from activecli.testing._steps import call as call
    from activecli.testing._steps import commentary as commentary
    from activecli.testing._steps import cut_off as cut_off
    from activecli.testing._steps import edit as edit
    from activecli.testing._steps import empty as empty
    from activecli.testing._steps import fail as fail
    from activecli.testing._steps import fill_context as fill_context
    from activecli.testing._steps import form as form
    from activecli.testing._steps import hang as hang
    from activecli.testing._steps import malformed_call as malformed_call
    from activecli.testing._steps import quota as quota
    from activecli.testing._steps import rate_limit as rate_limit
    from activecli.testing._steps import refuse as refuse
    from activecli.testing._steps import run as run
    from activecli.testing._steps import say as say
    from activecli.testing._steps import subagent as subagent
    from activecli.testing._steps import think as think
    from activecli.testing._steps import todos as todos
    from activecli.testing._steps import tool as tool
    from activecli.testing._steps import usage_limit as usage_limit
    from activecli.testing._steps import write as write
else:
    # pytest imports this package in every run, for the plugin. Only a run that uses a script pays for the server.
    __all__, __getattr__, __dir__ = _exports(
        globals(),
        {
            "testing._dialects.chat": "ChatDialect",
            "testing._script": "Script",
            "testing._steps": """Request Step answer block_prompt break_stream call commentary cut_off edit empty fail
                fill_context form hang malformed_call quota rate_limit refuse run say subagent think todos tool
                usage_limit write""",
        },
    )
