"""Snapshots of a folder: take one, diff two, restore one. `store.Store` and `restore` are the ways in.

A snapshot holds the bytes that are on disk, so no setting of git's can hide or rewrite a change. The user's repository
is only read, and git is never started in a folder that an agent has worked in.
"""
