"""Conditions over a shape's fields, such as `K >= 96 and R in (5, 7)`.

The text is parsed, and its tree is turned into closures. Nothing is ever executed, and only the
operators below exist.
"""

import ast
import operator
import re
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

from tunecamp.compare.observed import ShapeFields
from tunecamp.errors import InputError, suggestion

_Term: TypeAlias = Callable[[ShapeFields], Any]

_MAX_CHARS = 500
_GRAMMAR = "Use fields, numbers, + - * / // %, comparisons, `in (1, 2)`, and, or, not."
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda value, choices: value in choices,
    ast.NotIn: lambda value, choices: value not in choices,
}
# Dispatch conditions are often pasted from C++, or typed like a shape key.
_SPELLINGS = ((r"&&", " and "), (r"\|\|", " or "), (r"(?<![<>=!])=(?!=)", "=="))


class Predicate:
    """A parsed condition, which is called with a shape's fields. Bad text raises InputError."""

    def __init__(self, text: str) -> None:
        self.text = " ".join(text.split())
        self._names: list[str] = []
        if len(self.text) > _MAX_CHARS:
            raise InputError(f"A predicate may have at most {_MAX_CHARS} characters.", _GRAMMAR)
        source = self.text
        for theirs, ours in _SPELLINGS:
            source = re.sub(theirs, ours, source)
        try:
            self._test = self._condition(ast.parse(source.strip(), mode="eval").body)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self._error("cannot be read") from error

    def require(self, known: Collection[str]) -> None:
        """Raises InputError if the condition names a field that is not among `known`."""
        for name in self._names:
            if name not in known:
                advice = suggestion(name, known) if known else "Give each size a column."
                if re.search(rf"(=|\bin [(\[{{][^)\]}}]*) ?{name}\b", self.text):
                    advice = f"If it is a word, quote it: '{name}'. {advice}"
                raise self._error(f"names '{name}', which is not a field of the shapes", advice)

    def __call__(self, fields: ShapeFields) -> bool:
        """Whether the shape meets the condition. One that lacks a named field does not."""
        try:
            return all(name in fields for name in self._names) and bool(self._test(fields))
        except (ArithmeticError, TypeError) as error:
            shape = ",".join(f"{name}={value}" for name, value in fields.items())
            raise self._error(f"has no value for {shape} ({error})") from error

    def _condition(self, node: ast.expr) -> _Term:
        """Turns a node that is true or false into a function of the fields."""
        match node:
            case ast.BoolOp(op=op, values=values):
                parts = [self._condition(value) for value in values]
                combine = all if isinstance(op, ast.And) else any
                return lambda fields: combine(part(fields) for part in parts)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                inner = self._condition(operand)
                return lambda fields: not inner(fields)
            case ast.Compare(ops=ops) if all(type(op) in _COMPARISONS for op in ops):
                terms = [self._term(side) for side in (node.left, *node.comparators)]
                return lambda fields: all(
                    _COMPARISONS[type(op)](left(fields), right(fields))
                    for op, left, right in zip(ops, terms, terms[1:], strict=False)
                )
        raise self._error(f"has `{ast.unparse(node)}` where a comparison belongs")

    def _term(self, node: ast.expr) -> _Term:
        """Turns one side of a comparison into a function of the fields."""
        match node:
            case ast.Constant(value=int() | float() | str() as value):
                return lambda fields: value
            case ast.Name(id=name):
                self._names.append(name)
                return lambda fields: fields[name]
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                terms = [self._term(item) for item in items]
                return lambda fields: [term(fields) for term in terms]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                inner = self._term(operand)
                return lambda fields: -inner(fields)
            case ast.BinOp(op=op) if type(op) in _ARITHMETIC:
                left, right = self._term(node.left), self._term(node.right)
                # Unary plus refuses text and lists, which * would repeat without limit.
                return lambda fields: _ARITHMETIC[type(op)](+left(fields), +right(fields))
        raise self._error(f"may not hold `{ast.unparse(node)}`")

    def _error(self, cause: str, next_step: str = _GRAMMAR) -> InputError:
        return InputError(f"The predicate `{self.text}` {cause}.", next_step)
