"""The queries behind the web app, the commands and the analyses, with a module for each topic.

Each takes a `CallFilter` (`filters`). Counts and means come from `summaries`, so their cost does
not grow with the number of calls. Whole calls are read by id, with `listings.fetch_calls`.
"""
