"""Runs each page in an empty folder, with no key and no network.

- A `python` block is run. A page's blocks share one namespace.
- A `text` block directly after it is compared with what it printed.
- A `yaml` block is loaded as a rubric file.
- In a `console` block, each `$ rubricgate` line must exit 0, or 1 if it ends in `# exits 1`.
- Any block with `title="name"` is written to that file, for later blocks to use.
"""

import contextlib
import io
import linecache
import os
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
DATA = "RUBRICGATE_TEST_DATA"  # A page whose code reads it is skipped without the public data.
SDK_OF_PAGE = {"adk": "google.adk", "integrations": "dbos", "openai-agents": "agents"}
FENCE = re.compile(r"^(`{3,})(\w*)([^\n]*)\n(.*?)^\1$", re.M | re.S)


def run_page(page):
    """Run in a process of its own, since pages configure logging and open stores."""
    from rubricgate.files import load_rubric

    module = sys.modules["page"] = types.ModuleType("page")
    sys.path.insert(0, "")
    text, printed, end = page.read_text("utf-8"), None, 0
    for block in FENCE.finditer(text):
        _, language, info, code = block.groups()
        where = f"{page.name}:{text.count(chr(10), 0, block.start()) + 1}"
        follows_python = printed is not None and not text[end : block.start()].strip()
        if title := re.search(r'title="(.+?)"', info):
            Path(title[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(title[1]).write_text(code, "utf-8")
        elif language == "python":
            linecache.cache[where] = (len(code), None, code.splitlines(True), where)
            with contextlib.redirect_stdout(io.StringIO()) as stdout:
                exec(compile(code, where, "exec"), vars(module))
            printed, end = stdout.getvalue(), block.end()
            continue
        elif language == "text" and follows_python:
            assert printed.strip() == code.strip(), f"{where} really prints:\n{printed}"
        elif language == "yaml":
            Path("block.yaml").write_text(code, "utf-8")
            load_rubric("block.yaml")
        elif language == "console":
            run_commands(code, where)
        printed = None


def run_commands(code, where):
    for line in re.findall(r"^\$ (rubricgate .*)", code.replace("\\\n", " "), re.M):
        command = f"{shlex.quote(sys.executable)} -m {line}"
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        expected = 1 if line.endswith("# exits 1") else 0
        assert done.returncode == expected, f"{where}: {line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_code_block_runs(page, tmp_path, request):
    if page.stem in SDK_OF_PAGE:
        pytest.importorskip(SDK_OF_PAGE[page.stem])
    env = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "RUBRICGATE_"))}
    if any(DATA in code for *_, code in FENCE.findall(page.read_text("utf-8"))):
        env[DATA] = str(request.getfixturevalue("public_data").resolve())
    done = subprocess.run(
        [sys.executable, "-P", __file__, page],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    prose = FENCE.sub("", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{target}#{anchor}"


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
