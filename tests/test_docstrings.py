"""Everything public has a docstring, and the docstring explains each argument.

An argument counts as explained if it has an entry under `Args:` or `Attributes:`, or is named in
backticks. An async method may refer to its sync form.
"""

import inspect
import re

import pytest

from tests.test_surface import BUILT_BY_USERS, is_ours, public_modules


def unexplained(function, docstring):
    def is_explained(name):
        return re.search(
            rf"`\**{name}\b|^ +(\**\w+, )*\**{name}(, \**\w+)*:", docstring, re.MULTILINE
        )

    names = inspect.signature(function).parameters.keys() - {"self", "cls"}
    return sorted(name for name in names if not name.startswith("_") and not is_explained(name))


def function_faults(name, function):
    if not (docstring := inspect.getdoc(function)):
        yield f"{name} has no docstring"
    elif missing := unexplained(function, docstring):
        yield f"{name} does not explain {', '.join(missing)}"


def class_faults(name, kind):
    # A dataclass without a docstring is given its signature as one.
    if not kind.__doc__ or kind.__doc__.startswith(f"{kind.__name__}("):
        yield f"{name} has no docstring"
    elif kind.__name__ in BUILT_BY_USERS:
        docstring = f"{inspect.getdoc(kind)}\n{inspect.getdoc(kind.__init__)}"
        if missing := unexplained(kind, docstring):
            yield f"{name} does not explain {', '.join(missing)}"
    # A framework documents its own hooks.
    inherited = {member for base in kind.__mro__ if not is_ours(base) for member in dir(base)}
    for member in (m for m in dir(kind) if m not in inherited and not m.startswith("_")):
        value = getattr(kind, member)
        if isinstance(value, property) and not inspect.getdoc(value):
            yield f"{name}.{member} has no docstring"
        elif f"Like `{member.removeprefix('a')}`" in (value.__doc__ or ""):
            assert hasattr(kind, member.removeprefix("a"))
        elif inspect.isroutine(value) and is_ours(value):
            yield from function_faults(f"{name}.{member}", value)


def faults(name, value):
    if inspect.isclass(value):
        return list(class_faults(name, value))
    return list(function_faults(name, value)) if inspect.isfunction(value) else []


@pytest.mark.parametrize("module", list(public_modules()), ids=lambda module: module.__name__)
def test_public_names_are_explained(module):
    names = getattr(module, "__all__", ())
    found = [fault for name in names for fault in faults(name, getattr(module, name))]
    assert not found, "\n".join(found)


def test_an_argument_that_is_only_a_word_in_a_sentence_is_not_explained():
    def send(text, to, *, wait):
        """Send the text to `to`.

        Args:
            wait: Seconds to wait.
        """

    assert faults("send", send) == ["send does not explain text"]
