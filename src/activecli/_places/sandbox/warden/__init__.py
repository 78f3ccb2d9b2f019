"""The process around a sandbox. It may run on another machine, so it needs only Python 3.9's standard library."""
