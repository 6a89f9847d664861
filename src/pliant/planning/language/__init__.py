"""Goals from words: a command fills a small schema, and that becomes a pose of the twin."""
