"""Processes that are started before their conversations are opened."""
