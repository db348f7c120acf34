"""Makes rubric assertions available to pytest."""
