"""Acting on scores: policies, episodes and the decorator."""
