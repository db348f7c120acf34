"""What does the agent say to these inputs?"""

from .command import RunResult, run

__all__ = ["RunResult", "run"]
