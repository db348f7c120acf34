"""What every layer needs: concurrency, fork safety, validation and reading values."""
