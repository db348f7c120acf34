"""A uvicorn service on PostgreSQL, while clients disconnect and the database crashes.

python -m benchmarks.service [--rate 10 100] [--seconds 60] [--buffer 20000]
"""
