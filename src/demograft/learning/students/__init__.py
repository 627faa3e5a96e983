"""Training a student: its rows, the buffer that streams them, and its gradient steps."""
