"""The Gymnasium back end: copies of any environment, here or in worker processes."""
