"""Priors as JSON files: the format version, the checksum, the size limits and the layout of the text."""

import hashlib
import json
from os import PathLike
from pathlib import Path

import numpy as np

from ..api.bounds import Bounds
from ..api.result import TabularResult
from ..distributions.base import Distribution
from ..distributions.prior import Prior
from ..errors import InputError
from .encoding import Json, decode_prior, encode_prior

FORMAT, VERSION = "priorsmith", 1
#: Enough for a prior on several million points.
MAX_BYTES = 256 * 2**20
#: The limit on JSON nesting, well inside Python's recursion limit.
MAX_DEPTH = 250
LINE_WIDTH = 100


def load(path: str | PathLike[str]) -> Prior:
    """Read a prior that `prior.save` wrote. It gives identical numbers, and no code is run.

    Raises:
        InputError: The file is missing, damaged, too large, or from a newer release.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"load takes the path of a saved prior, not a {type(path).__name__}")
    try:
        with Path(path).expanduser().open("rb") as file:
            return loads(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def dumps(prior: Prior | Bounds | TabularResult) -> str:
    """Return the text of the file that `prior.save` writes."""
    try:
        body = encode_prior(prior)
    except RecursionError:
        raise _build_depth_error("this prior") from None
    _check_depth(body, "this prior")
    document = {"format": FORMAT, "version": VERSION, "prior": body, "checksum": _compute_checksum(body)}
    text = _format_json(document) + "\n"
    if len(text) > MAX_BYTES:
        raise InputError(f"this prior is too large to save: the limit is {MAX_BYTES >> 20} MB")
    return text


def loads(content: str | bytes, source: str = "the text") -> Prior:
    """Return the prior in the text of a saved file. `source` names it in errors."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_BYTES >> 20} MB for a saved prior")
    try:
        document = json.loads(content)
    except RecursionError:
        raise _build_depth_error(source) from None
    except ValueError as error:
        raise InputError(f"{source} is damaged or is not a saved prior: it is not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'{source} is not a saved prior: it lacks "format": "{FORMAT}"')
    version, body = document.get("version", 0), document.get("prior")
    if type(version) not in (int, float) or not version >= 1:
        raise InputError(f'{source} is damaged: its "version" is not a format version')
    if version > VERSION:
        raise InputError(
            f"{source} has format version {version}, which is newer than this release reads ({VERSION}); "
            "upgrade priorsmith"
        )
    _check_depth(body, source)
    if "checksum" in document and document["checksum"] != _compute_checksum(body):
        raise InputError(
            f"{source} is damaged or was edited: it does not match its checksum. If you changed it on "
            'purpose, delete its "checksum", and its "report" if that no longer holds'
        )
    try:
        with np.errstate(all="ignore"):
            prior = decode_prior(body)
            # An edited prior is evaluated once, so that inconsistent parts fail here instead of later.
            if "checksum" not in document and isinstance(prior, Distribution):
                x = np.clip(0.5, *prior.support())
                if np.isnan(prior.cdf(x) + prior.logpdf(x)):
                    raise ValueError("its numbers do not define a distribution")
    except KeyError as error:
        raise InputError(f"{source} is damaged: {error} is missing or unknown") from None
    except (ArithmeticError, AttributeError, IndexError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{source} is damaged: {error}") from None
    return prior


def _build_depth_error(source: str) -> InputError:
    return InputError(f"{source} is nested more than {MAX_DEPTH} levels deep, the limit for a saved prior")


def _get_children(value: Json) -> Json:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _check_depth(value: Json, source: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [item for parent in level for item in _get_children(parent) if isinstance(item, (dict, list))]
        if not level:
            return
    raise _build_depth_error(source)


def _compute_checksum(body: Json) -> str:
    """Return a digest that ignores layout, the order of keys, and whether an integer is written 2 or 2.0."""
    canonical = json.loads(json.dumps(body), parse_int=lambda digits: repr(float(digits)), parse_float=str)
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()[:16]


_format_inline = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def _format_json(value: Json, indent: str = "") -> str:
    """Return JSON with one entry a line, except for short values and lists of numbers."""
    children, inner = _get_children(value), indent + "  "
    is_long_list = isinstance(value, list) and len(value) > LINE_WIDTH // 3
    if not children or (is_long_list and not any(isinstance(item, (dict, list)) for item in value)):
        return _format_inline(value)
    parts = [_format_json(item, inner) for item in children]
    if isinstance(value, dict):
        parts = [f"{_format_inline(key)}: {part}" for key, part in zip(value, parts, strict=True)]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    if len(inner) + sum(len(part) + 2 for part in parts) <= LINE_WIDTH:
        return opening + ", ".join(parts) + closing
    return f"{opening}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{closing}"
