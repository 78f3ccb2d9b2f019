from dataclasses import replace

from activecli.testing._dialects import dialect_of
from tests.support.traits import opencode

RUNTIMES = ("blocking",)
SUBJECT = replace(opencode.SUBJECT, dialect=dialect_of("opencode2"))
