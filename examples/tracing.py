"""Prints the OpenTelemetry spans of one turn of Claude Code in the current folder.

pip install '.[otel]' opentelemetry-sdk
python tracing.py
"""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from activecli import Command
from activecli.integrations.otel import instrument

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
instrument(provider)

with (
    provider.get_tracer("example").start_as_current_span("review"),
    Command.open("claude", permissions="plan") as command,
):
    print(command.ask("Say what this project does"))
provider.shutdown()
