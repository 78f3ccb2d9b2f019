"""The code that is sent to a place. It runs on Python 3.9 or later, and uses only the standard library."""
