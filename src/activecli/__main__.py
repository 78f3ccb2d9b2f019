"""`python -m activecli` is the `activecli` program."""

from activecli.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
