"""The Python interface, which the command line calls. docs/api.md describes it."""
