"""The public names and signatures are a promise. The kept list may grow, and never lose or change a line."""

import difflib
import functools
import importlib
import inspect
from pathlib import Path

import public_api

KEPT = Path(__file__).parent / "kept" / "public_api.txt"


def test_names_and_signatures_are_the_kept_ones():
    changes = difflib.unified_diff(KEPT.read_text().splitlines(), list(public_api.lines()), n=0, lineterm="")
    assert not (text := "\n".join(changes)), text


def test_every_public_class_function_method_and_property_has_a_docstring():
    modules = map(importlib.import_module, public_api.MODULES)
    things = [*(getattr(module, name) for module in modules for name in module.__all__), *public_api.result_types()]
    bare = [thing.__name__ for thing in things if not thing.__doc__]
    for kind in filter(inspect.isclass, things):
        for name in (member.partition("(")[0] for member in public_api.members(kind)):
            member = inspect.getattr_static(kind, name, None)
            is_code = isinstance(member, property | functools.cached_property | classmethod) or inspect.isfunction(
                member
            )
            bare += [f"{kind.__name__}.{name}"] * (is_code and not getattr(kind, name).__doc__)
    assert not bare
