"""Literals, identifiers, comments, and calls as nodes that are rendered as source or evaluated."""

import json
import math
import operator
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..distributions.composite.base import CompositeDistribution
from ..distributions.parametric import ParametricPrior
from ..distributions.prior import Prior

#: Generated code is wrapped at this column.
LINE_WIDTH = 100
INDENT = "    "
#: A longer text form, such as that of a large matrix, would only repeat the code below its comment.
MAX_TITLE_LENGTH = 240

#: The imported modules by alias.
type Modules = Mapping[str, object]


class CallNode:
    """A call such as `pm.Gamma(alpha=2.0)`. Arguments are numbers, text, arrays, lists and other calls."""

    def __init__(self, function: str, /, *arguments: object, **keywords: object) -> None:
        self.function, self.arguments, self.keywords = function, arguments, keywords

    def with_name(self, name: str, /, **keywords: object) -> CallNode:
        """Return the call with `name` as its first argument, and with `keywords` added."""
        return CallNode(self.function, name, *self.arguments, **{**self.keywords, **keywords})


@dataclass(frozen=True)
class NameNode:
    """A dotted name, or in source any expression, that is not called."""

    text: str


@dataclass(frozen=True)
class AffineSamplerNode:
    """The function `lambda size: shift + scale * draw(..., size=size)`."""

    shift: float
    scale: float
    draw: CallNode
    #: The static shape to declare in source, since PyTensor broadcasts only an axis of known length 1.
    shape: tuple[int, ...] = ()

    def build_call(self, size: object) -> CallNode:
        return CallNode(self.draw.function, **self.draw.keywords, size=size)


def format_float_literal(value: float) -> str:
    """Return `value` as Python source, without rounding noise such as that in 0.30000000000000004."""
    value = float(value)
    if math.isnan(value):
        return "np.nan"
    if math.isinf(value):
        return "np.inf" if value > 0 else "-np.inf"
    rounded = float(f"{value:.12g}")
    return repr((rounded if abs(rounded - value) <= 2 * math.ulp(value) else value) + 0.0)


def format_affine(shift: float, scale: float, term: str) -> str:
    """Return `shift + scale * term`, omitting a shift of 0 and a scale of 1."""
    scaled = term if scale == 1 else f"{format_float_literal(scale)} * {term}"
    return scaled if shift == 0 else f"{render_node(shift)} + {scaled}"


def format_bracketed(opening: str, items: Iterable[str], closing: str, *, fill: bool = False) -> str:
    """Return `items` in brackets: on one line if they fit, or else indented, one per line unless `fill`."""
    items = list(items)
    flat = ", ".join(items)
    if len(opening) + len(flat) < LINE_WIDTH - 20 and "\n" not in flat:
        return f"{opening}{flat}{closing}"
    body = textwrap.fill(flat, LINE_WIDTH - 12, break_on_hyphens=False) if fill else ",\n".join(items)
    return f"{opening}\n{textwrap.indent(body, INDENT)}\n{closing}"


def render_node(node: object) -> str:
    """Return `node` as Python source."""
    match node:
        case CallNode():
            items = [render_node(argument) for argument in node.arguments]
            items += [f"{key}={render_node(value)}" for key, value in node.keywords.items()]
            values = (*node.arguments, *node.keywords.values())
            if all(np.isscalar(value) or isinstance(value, tuple) for value in values):
                return f"{node.function}({', '.join(items)})"
            return format_bracketed(f"{node.function}(", items, ")")
        case NameNode():
            return node.text
        case AffineSamplerNode():
            draw = render_node(node.build_call(node.shape if 1 in node.shape else NameNode("size")))
            return f"lambda size: {format_affine(node.shift, node.scale, draw)}"
        case np.ndarray() if node.ndim:
            return f"np.array({render_node(node.tolist())})"
        case list():
            return format_bracketed("[", map(render_node, node), "]", fill=all(map(np.isscalar, node)))
        case str():
            return json.dumps(node, ensure_ascii=False)
        case float():
            return format_float_literal(node)
    return str(node)


def evaluate_node(node: object, modules: Modules) -> Any:
    """Return the value of the source of `node`."""
    match node:
        case CallNode():
            keywords = {key: evaluate_node(value, modules) for key, value in node.keywords.items()}
            arguments = [evaluate_node(value, modules) for value in node.arguments]
            return evaluate_node(NameNode(node.function), modules)(*arguments, **keywords)
        case NameNode():
            module, path = node.text.split(".", 1)
            return operator.attrgetter(path)(modules[module])
        case AffineSamplerNode():
            return lambda size: node.shift + node.scale * evaluate_node(node.build_call(size), modules)
        case list():
            return [evaluate_node(item, modules) for item in node]
    return node


class IdentifierAllocator:
    """Allocates distinct identifiers that are valid in Python and Stan, and are not reserved."""

    def __init__(self, reserved: Collection[str], names: Iterable[str]) -> None:
        self._used = set(reserved)
        # Names that are already valid are allocated first, so that no converted name displaces them.
        ordered = sorted(names, key=lambda name: _to_identifier(name) != name or name in reserved)
        self._identifiers = {name: self.allocate(name) for name in ordered}

    def __getitem__(self, name: str) -> str:
        return self._identifiers[name]

    def get_label(self, name: str) -> str:
        """Return the name in a sampler's results: `name` itself, unless they cannot store or print it."""
        return name if name.isprintable() and not set(name) & set("/:") else self[name]

    def allocate(self, preferred: str) -> str:
        """Return `preferred` as an identifier, with a numeric suffix if that is in use."""
        stem = name = _to_identifier(preferred)
        count = 0
        while name in self._used:
            count += 1
            name = f"{stem}_{count}"
        self._used.add(name)
        return name


def _to_identifier(text: str) -> str:
    words = "".join(map(_to_ascii, unicodedata.normalize("NFKD", text)))
    words = re.sub(r"[^A-Za-z0-9_]+", "_", words).strip("_") or "x"
    # Stan reserves these suffixes for the names of density functions.
    words = re.sub(r"_(lup[dm]f)$", r"\1", words)
    return words if words[0].isalpha() else f"x_{words}"


def _to_ascii(letter: str) -> str:
    """Return "" for a combining accent, the name of a Greek letter, and otherwise `letter`."""
    if unicodedata.combining(letter):
        return ""
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(letter, ""))
    if not greek:
        return letter
    word = greek[2].replace("LAMDA", "LAMBDA")
    return word.lower() if greek[1] == "SMALL" else word.capitalize()


def format_comment(marker: str, *paragraphs: str) -> str:
    """Return `paragraphs` as line comments, without any character that could terminate one."""
    lines = []
    for paragraph in paragraphs:
        printable = "".join(letter if letter.isprintable() else " " for letter in paragraph)
        # Python would take this, in a first or second line, for the file's encoding.
        printable = re.sub(r"coding([:=])", r"coding \1", printable)
        lines += textwrap.wrap(printable, LINE_WIDTH - 8, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(f"{marker} {line}" for line in lines)


def describe_prior(name: str, prior: Prior) -> list[str]:
    """Return the paragraphs of the comment on `prior`: its title and its beliefs."""
    has_text_form = isinstance(prior, ParametricPrior | CompositeDistribution)
    title = prior.report.title if prior.report and not has_text_form else repr(prior)
    if len(title) > MAX_TITLE_LENGTH:
        title = type(prior).__name__
    return [f"{name}: {title.strip('<>')}", *describe_beliefs(prior)]


def describe_beliefs(prior: Prior) -> list[str]:
    rows = prior.report.rows if prior.report else ()
    return [f"  {row.belief}" + ("" if row.met else f" (missed: {row.achieved:.6g})") for row in rows]
