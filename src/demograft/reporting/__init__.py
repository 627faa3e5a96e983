"""Statistics over seeds, the figures of results, and the pages that show them."""
