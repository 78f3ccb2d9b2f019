# Generated from tests/_async/__init__.py by build_sync.py. Do not edit.
