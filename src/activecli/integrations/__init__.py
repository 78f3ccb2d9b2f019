"""Adapters to other libraries. Each is an optional extra, and is imported only when it is used."""
