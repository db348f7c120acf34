"""The rules that find things in text. The factories in `checks` turn them into checks."""
