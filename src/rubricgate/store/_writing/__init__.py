"""Turns decisions into rows, and gets the rows into the database."""
