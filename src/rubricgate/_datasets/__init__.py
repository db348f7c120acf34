"""Reads data files (JSON Lines, JSON and CSV) and rows in memory."""
