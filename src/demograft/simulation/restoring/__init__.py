"""Starting from stored rows, and verifying that their episodes continue from there."""
