"""The process around a sandbox. It may run on another machine, so it is for Python 3.9 and its standard library alone."""
