"""Recovering the states that a file lacks, by replaying its episodes."""
