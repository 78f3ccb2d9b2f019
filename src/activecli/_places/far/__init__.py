"""The code that is sent to a place, with `_drafts`. It runs on Python 3.9 or later, and needs no other package."""
