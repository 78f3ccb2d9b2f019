"""A child process that plays a CLI: one module for each protocol, with `serve(argv, requests, out)`."""
