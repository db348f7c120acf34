"""The style sheet, the scripts, and plotly.js from the package that its makers publish."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

# Found and not imported: only its JavaScript is used.
_plotly = find_spec("plotly")
if _plotly is None or _plotly.origin is None:
    raise ModuleNotFoundError("No module named 'plotly'", name="plotly")
_PLOTLY = Path(_plotly.origin).with_name("package_data")


def asset_routes() -> list[BaseRoute]:
    files = StaticFiles(
        directory=Path(__file__).with_name("static"), packages=[("plotly", _PLOTLY.name)]
    )
    return [Mount("/static", files, middleware=[Middleware(GZipMiddleware, compresslevel=5)])]


@cache
def plotly_style_ids() -> list[str]:
    """Elements with these ids stop plotly.js adding inline styles, which our policy forbids."""
    bundle = (_PLOTLY / "plotly.min.js").read_text("utf-8")
    return ["plotly.js-style-global", *re.findall(r'getElementById\("([0-9a-f]{64})"\)', bundle)]
