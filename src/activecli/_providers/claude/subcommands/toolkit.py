from activecli.toolkit import Toolkit


class ClaudeToolkit(Toolkit):
    pass
