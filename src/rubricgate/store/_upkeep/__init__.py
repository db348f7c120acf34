"""Work on what is already stored: backfill, export and prune."""
