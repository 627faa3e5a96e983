"""Starting episodes ever further back along the demonstrations that succeed."""
