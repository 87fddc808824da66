"""The arithmetic of `[derived]` and `when`, over whole columns.

simpleeval walks the parsed expression with the numpy functions below, so nothing runs as Python. NaN stands
for an unknown number, and spreads as NULL does in SQL: `a > 0 and b / a > 1` is false where `a` is 0.
"""

import ast
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from simpleeval import SimpleEval

from densiflow.models.arrays import Floats

_LONGEST_CHARS, _DEEPEST = 2000, 100
_QUOTED = re.compile(r"`[^`\n]+`")


def _known(result: Any) -> Any:
    return np.where(np.isfinite(result), result, np.nan)


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Its result is unknown where it is infinite, as after a division by zero."""
    return lambda *numbers: _known(function(*numbers))


def _strict(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that would give a number for NaN."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, _known(function(a, b)))


def _not(a: Any) -> Any:
    return 1 - np.abs(np.sign(a))


def _and(a: Any, b: Any) -> Any:
    return np.where((a == 0) | (b == 0), 0.0, np.abs(np.sign(a) * np.sign(b)))


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: _arithmetic(np.add),
    ast.Sub: _arithmetic(np.subtract),
    ast.Mult: _arithmetic(np.multiply),
    ast.Div: _arithmetic(np.divide),
    ast.FloorDiv: _arithmetic(np.floor_divide),
    ast.Mod: _arithmetic(np.mod),
    ast.Pow: _strict(np.float_power),
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Not: _not,
    ast.And: _and,
    ast.Or: lambda a, b: _not(_and(_not(a), _not(b))),
    ast.Lt: _strict(np.less),
    ast.LtE: _strict(np.less_equal),
    ast.Gt: _strict(np.greater),
    ast.GtE: _strict(np.greater_equal),
    ast.Eq: _strict(np.equal),
    ast.NotEq: _strict(np.not_equal),
}
FUNCTIONS: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log10", "floor", "ceil", "hypot")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "degrees", "radians")},
    "atan2": np.arctan2,
    "min": np.minimum,
    "max": np.maximum,
}
_CALLS = {name: _arithmetic(function) for name, function in FUNCTIONS.items()}
_CALLS["if"] = lambda test, a, b: np.where(np.isnan(test), np.nan, np.where(test, a, b))


class Expression:
    """Raises ValueError, which names the place, unless the text is one. Not for several threads at once."""

    def __init__(self, text: str) -> None:
        self.text = text = re.sub(r"[\r\n\t]", " ", text).strip()
        self.names: list[str] = []
        """The fields that it reads, in their order."""
        if not 0 < len(text) <= _LONGEST_CHARS:
            raise ValueError(f"an expression has 1 to {_LONGEST_CHARS} characters")
        # A name in backticks is parsed as a plain one of the same length, so that places stay as they are.
        plain = _QUOTED.sub(lambda name: "_" * len(name[0].encode()), text)
        if "#" in plain:
            raise ValueError(f"{text!r} has a # at character {plain.index('#') + 1}, outside backticks")
        try:
            tree = ast.parse(plain, mode="eval").body
        except SyntaxError as error:
            place = f"at character {error.offset}" if error.offset else "at its end"
            raise ValueError(f"{text!r} cannot be read {place}: {error.msg}") from None
        except (RecursionError, MemoryError):
            raise ValueError("the expression is nested too deeply") from None
        self._tree, self._evaluator = self._checked(tree, 0), SimpleEval(_OPERATORS, _CALLS)
        if not self.names:
            raise ValueError(f"{text!r} names no field")

    def __call__(self, columns: Mapping[str, Floats]) -> Floats:
        """`columns` has finite numbers or NaN for each of `names`, and the result has the same."""
        self._evaluator.names = columns
        with np.errstate(all="ignore"):
            return np.asarray(self._evaluator.eval(self.text, self._tree), np.float64)

    def _checked(self, node: ast.expr, depth: int) -> ast.expr:
        """The same in numbers, names, operators and calls. Python's own `and` and `if` take no columns."""
        if depth > _DEEPEST:
            raise ValueError("the expression is nested too deeply")

        def inner(child: ast.expr) -> ast.expr:
            return self._checked(child, depth + 1)

        def chained(operator: Any, parts: list[ast.expr]) -> ast.expr:
            return reduce(lambda left, right: ast.BinOp(left, operator, right), parts)

        written = ast.get_source_segment(self.text, node) or ""
        match node:
            case ast.Constant(int() | float() as number) if abs(number) < 1e308:
                return ast.Constant(float(number))
            case ast.Name() | ast.Attribute() if re.fullmatch(r"(`[^`]+`|\w+)(\.(`[^`]+`|\w+))*", written):
                name = written.replace("`", "")
                self.names += [name] * (name not in self.names)
                return ast.Name(name)
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return ast.UnaryOp(operator, inner(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return ast.BinOp(inner(left), operator, inner(right))
            case ast.BoolOp(operator, parts) if depth + len(parts) <= _DEEPEST:
                return chained(operator, list(map(inner, parts)))
            case ast.Compare(first, tests, rest) if len(tests) <= 2 and {*map(type, tests)} <= {*_OPERATORS}:
                sides = list(map(inner, [first, *rest]))
                return chained(ast.And(), list(map(ast.BinOp, sides, tests, sides[1:])))  # type: ignore[arg-type]
            case ast.IfExp(test, body, otherwise):
                return ast.Call(ast.Name("if"), list(map(inner, [test, body, otherwise])), [])
            case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS:
                if len(arguments) == FUNCTIONS[name].nin:
                    return ast.Call(ast.Name(name), list(map(inner, arguments)), [])
        place = len(self.text.encode()[: node.col_offset].decode(errors="ignore")) + 1
        raise ValueError(f"{self.text!r} has {written!r} at character {place}: {_advice(node)}")


def _advice(node: ast.expr) -> str:
    match node:
        case ast.Call(ast.Name(name)) if name in FUNCTIONS:
            return f"{name} takes {'one number' if FUNCTIONS[name].nin == 1 else 'two numbers'}"
        case ast.Call():
            return f"the functions are {', '.join(FUNCTIONS)}"
        case ast.Constant(str()):
            return "put a field's name in backticks, and test text with where, or give it numbers with states"
    return "an expression has numbers, fields, + - * / // % **, comparisons, and, or, not, if and functions"


@lru_cache(maxsize=1024)
def names_in(text: str) -> tuple[str, ...]:
    return tuple(Expression(text).names)
