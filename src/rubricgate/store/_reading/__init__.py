"""Reads stored decisions back."""
