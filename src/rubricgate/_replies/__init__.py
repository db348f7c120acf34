"""Finds the answer inside what an SDK or a framework returned, without importing either.

Each family of SDKs has a module of readers, which add a reply or a chunk to a `Turn`.
"""
