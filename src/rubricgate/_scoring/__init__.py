"""Criteria, rubrics and their results."""
