"""The review queue: listing, resolving, claiming, watching and following tickets."""
