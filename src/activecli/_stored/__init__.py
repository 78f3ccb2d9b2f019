"""Blocking calls of a provider's session store. Both twins run them apart from any event loop."""
