"""Acting on scores: policies, the loop that every call goes through, and the ways into it."""
