"""One algorithm to a file, each with its settings."""
