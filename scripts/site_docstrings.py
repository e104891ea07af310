"""A Griffe extension that fits the docstrings, which are written for `help()`, to the site's API page."""

import re

import griffe

# A star after a one-letter symbol, as in π* or g*, marks the optimum. Markdown would read two of them as italics.
# Examples and code spans are matched first, so that they pass unchanged.
CODE_OR_STAR = re.compile(r"(?P<code>^ *(?:>>>|\.\.\.) .*$|`[^`]*`)|(?<=\b[^\W\d])\*", re.MULTILINE)


class ForTheSite(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        """Escape the stars of mathematics."""
        if obj.docstring is not None:
            obj.docstring.value = CODE_OR_STAR.sub(lambda found: found["code"] or r"\*", obj.docstring.value)

    def on_function(self, *, func: griffe.Function, loader: griffe.GriffeLoader, **_: object) -> None:
        """Show a default that is one of the package's constants by its value: 0.02, not DEFAULT_GAIN_LOSS."""
        for parameter in func.parameters:
            parameter.default = _value_of(parameter.default, loader)


def _value_of(default: str | griffe.Expr | None, loader: griffe.GriffeLoader) -> str | griffe.Expr | None:
    is_name = isinstance(default, griffe.ExprName | griffe.ExprAttribute)
    if not is_name or not default.canonical_path.startswith("stablemix."):
        return default
    named = loader.modules_collection[default.canonical_path]
    return _value_of(named.value, loader) if named.is_attribute else default
