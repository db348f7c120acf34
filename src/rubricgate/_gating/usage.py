"""Where the readers find `Usage`."""

from .decision import Usage

__all__ = ["Usage"]
