"""Other tools' policies, read as tensors without those tools and without running anything."""
