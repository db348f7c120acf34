"""Built-in checks. Each function here is a factory: call it to get a check."""
