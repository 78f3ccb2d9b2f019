"""A stand-in for Claude Code: a program that speaks its stream-json protocol and asks the scripted model.

It runs without `site`, so it imports only the standard library and its own modules, and the slow ones late.
"""
