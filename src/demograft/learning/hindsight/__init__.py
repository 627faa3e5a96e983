"""Goal-reaching: one hindsight replay, whose variants are settings."""
