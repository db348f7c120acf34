"""Puts the README, the changelog and the examples on the docs site, from outside `docs/`."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    for name, page in {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}.items():
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    for path in sorted(ROOT.glob("examples/*.*")):
        files.append(File.generated(config, f"examples/{path.name}", abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"\((\.\./)?CHANGELOG\.md", "(changelog.md", markdown)
    return markdown.replace("../examples/", "examples/")
