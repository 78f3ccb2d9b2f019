"""Small pieces that the tests of real CLIs have in common. Most come with the conformance suite."""

from activecli.testing._conformance.helpers import PNG as PNG
from activecli.testing._conformance.helpers import SLEEPER as SLEEPER
from activecli.testing._conformance.helpers import approve as approve
from activecli.testing._conformance.helpers import of_type as of_type
from activecli.testing._conformance.helpers import reveal as reveal
from activecli.testing._conformance.helpers import sleeper_pid as sleeper_pid
from activecli.testing._conformance.helpers import streamed as streamed
from activecli.testing._conformance.helpers import vault as vault


def content_blocks(request, kind):
    """The blocks of one type in the messages of a request to the Anthropic API."""
    contents = [message["content"] for message in request.body["messages"]]
    return [block for content in contents if isinstance(content, list) for block in content if block["type"] == kind]
