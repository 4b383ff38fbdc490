"""The browser editor, and the HTTP API behind it."""
