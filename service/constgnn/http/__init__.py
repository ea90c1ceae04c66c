"""The HTTP server: keys, limits, JSON and logs around the operations, and the page."""
