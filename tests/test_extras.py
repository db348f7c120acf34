"""The adapters that use a framework's private parts refuse a release that CI does not test."""

import importlib
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("extra", ["openai-agents", "adk"])
@pytest.mark.parametrize("step", [-1, 1, 100])
def test_a_release_outside_the_extras_range_is_refused(extra, step, monkeypatch):
    [required] = map(Requirement, PROJECT["optional-dependencies"][extra])
    tested = min(Version(bound.version) for bound in required.specifier)
    other = f"{tested.major}.{tested.minor + step}.0"
    assert other not in required.specifier
    module = f"rubricgate.integrations.{extra.replace('-', '_')}"
    monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setattr(metadata, "version", {required.name: other}.get)
    with pytest.raises(ImportError, match=rf'{other} could.*"{required.name}=={tested}\.\*"'):
        importlib.import_module(module)
