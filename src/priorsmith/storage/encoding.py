"""Priors, with their reports, as JSON values.

A prior is stored as its kind and its state. The state of a family or composite is its public constructor
arguments. Every other key is a string literal in this module, so the format is independent of internal names.
Loading looks the kind up in a closed table, so a file can name no other class and executes no code.
"""

import json
import math
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..api.bounds import Bounds
from ..beliefs import expressions
from ..beliefs.constraints import Belief
from ..beliefs.expressions import Expression, NumberLiteral, Operation, TextLiteral, Variable
from ..beliefs.parser import STATISTIC_TYPES
from ..beliefs.statistics import Statistic
from ..distributions.composite import COMPOSITES
from ..distributions.families import FAMILIES
from ..distributions.freeform import Freeform
from ..distributions.joint.copula import GaussianCopula
from ..distributions.joint.tilted import TiltedJoint
from ..distributions.multivariate import MULTIVARIATE_FAMILIES
from ..distributions.prior import Prior
from ..distributions.report import Report, ReportRow
from ..distributions.smooth import Rounded, Smooth
from ..elicitation.classical.result import ExpertScores
from ..errors import InputError
from ..models.design.result import Design
from ..models.meta_analysis.result import MetaAnalysis
from ..models.model import Model
from ..models.predictive import Predictive
from ..numerics.arrays import Array
from ..numerics.interpolation import ASINH_SCALE, Interpolant
from ..numerics.mesh import CONTINUUM_LIMIT_DISTANCE, LOG_PANEL_RATIO, MIN_ANCHOR_DISTANCE, Mesh
from ..numerics.quadrature import GAUSS_ORDER
from ..supports import FiniteSet, IntegerRange, Interval

type Json = Any

#: The constants that determine a mesh's nodes from its edges, and an interpolant's values from its table.
MESH_CONSTANTS = {
    "quadrature_order": GAUSS_ORDER,
    "log_panel_ratio": LOG_PANEL_RATIO,
    "min_log_offset": MIN_ANCHOR_DISTANCE,
    "min_integer_log_offset": CONTINUUM_LIMIT_DISTANCE,
    "asinh_scale": ASINH_SCALE,
}
#: Their values in a file that does not record them. These are part of the format and must not change.
DEFAULT_MESH_CONSTANTS = dict(zip(MESH_CONSTANTS, (24, 4.0, 1e-300, 2.0**20, 1000.0), strict=True))
#: The keys of a mesh, an interpolant and the smooth priors, in the order of their constructors' arguments.
MESH_KEYS = ("anchors", "offsets", "breaks", "integer", "points")
INTERPOLANT_KEYS = ("mesh", "level", "softened", "smooth")
POSITIONAL_KEYS = {"Smooth": ("support", "z", "y", "g", "kappa"), "Rounded": ("continuous",)}

#: A chain, so that a family that is defined later can be saved too.
KINDS = ChainMap[str, Any](
    {"Bounds": Bounds, "ExpertScores": ExpertScores},
    {"Freeform": Freeform, "Smooth": Smooth, "Rounded": Rounded},
    {"Model": Model, "GaussianCopula": GaussianCopula, "TiltedJoint": TiltedJoint},
    {"MetaAnalysis": MetaAnalysis, "Design": Design, "Predictive": Predictive},
    COMPOSITES,
    MULTIVARIATE_FAMILIES,
    FAMILIES,
)
DTYPE_NAMES = {"f": "float", "i": "integer", "u": "integer", "b": "boolean"}
DTYPES = {"float": np.float64, "integer": np.int64, "boolean": np.bool_}


def _require_type(value: Json, expected: type) -> Json:
    if not isinstance(value, expected):
        raise TypeError(f"{json.dumps(value):.60} is not of type {expected.__name__}")
    return value


def encode_prior(prior: Any) -> Json:
    kind = next((name for name, prior_type in KINDS.items() if prior_type is type(prior)), None)
    state: Mapping[str, object]
    match prior:
        case _ if kind is None:
            raise InputError(f"a {type(prior).__name__} cannot be saved: only priorsmith's own priors can")
        case Freeform(terms=terms, domain=support, _mesh=mesh, log_normaliser=log_normalizer):
            state = {"terms": terms, "support": support, "mesh": mesh, "log_normaliser": log_normalizer}
            state = {**state, "constants": MESH_CONSTANTS}
        case Smooth(curve=curve):
            state = {"support": prior.domain, "z": curve.z, "y": curve.y, "g": curve.g, "kappa": curve.kappa}
        case Rounded():
            state = {"continuous": prior.continuous}
        case _:
            state = prior.state()
    body = {"kind": kind, "state": {name: _encode_value(value) for name, value in state.items()}}
    return body if prior.report is None else body | {"report": _encode_report(prior.report)}


def decode_prior(body: Json) -> Prior:
    kind = _require_type(_require_type(body, dict)["kind"], str)
    if kind not in KINDS:
        raise ValueError(f"{kind[:60]!r} is not a kind of prior that this release knows")
    state = {name: _decode_value(value) for name, value in _require_type(body["state"], dict).items()}
    if kind in POSITIONAL_KEYS:
        prior: Prior = KINDS[kind](*(state[key] for key in POSITIONAL_KEYS[kind]))
    else:
        prior = _build_freeform(state) if kind == "Freeform" else KINDS[kind].from_state(state)
    return prior.with_report(_decode_report(body["report"])) if "report" in body else prior


def _build_freeform(state: Mapping[str, Any]) -> Freeform:
    def build_mesh(owner: Mapping[str, Any]) -> Mesh:
        return Mesh(*(owner["mesh"][key] for key in MESH_KEYS))

    def build_interpolant(table: Mapping[str, Any]) -> Interpolant:
        return Interpolant(build_mesh(table), *(table[key] for key in INTERPOLANT_KEYS[1:]))

    # A mesh that was saved with other constants would evaluate to different numbers.
    for key, expected in MESH_CONSTANTS.items():
        if (actual := state.get("constants", DEFAULT_MESH_CONSTANTS)[key]) != expected:
            raise ValueError(f"its mesh has {key}={actual!r:.60}, but this release requires {expected}")
    terms = [(w, build_interpolant(t) if isinstance(t, Mapping) else t) for w, t in state["terms"]]
    return Freeform(terms, state["support"], build_mesh(state), state["log_normaliser"])


def _encode_value(value: object) -> Json:
    """Encode a value of a state. A type that JSON lacks becomes an object whose key is a type tag."""
    match value:
        case np.generic():
            return _encode_value(value.item())
        case float() if not math.isfinite(value):
            return {"number": _encode_number(value)}
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple():
            return [_encode_value(item) for item in value]
        case np.ndarray():
            dtype = DTYPE_NAMES[value.dtype.kind]
            return {"array": _encode_array(value), "shape": [*value.shape], "of": dtype}
        case Interval(lower, upper) | IntegerRange(lower, upper):
            tag = "integers" if value.discrete else "interval"
            return {tag: [_encode_number(lower), _encode_number(upper)]}
        case FiniteSet(values):
            return {"points": _encode_array(values)}
        case NumberLiteral() | TextLiteral() | Variable() | Operation():
            return {"expression": _encode_expression(value)}
        case Prior():
            return encode_prior(value)
        case Mesh():
            arguments = value.anchors, value.offsets, value.breaks, value.integer, value.points
            return _encode_value(dict(zip(MESH_KEYS, arguments, strict=True)))
        case Interpolant(mesh=mesh, reference_value=reference, asinh_values=table, smooth_panel_mask=mask):
            return _encode_value(dict(zip(INTERPOLANT_KEYS, (mesh, reference, table, mask), strict=True)))
        case Mapping():
            return {"table": {name: _encode_value(item) for name, item in value.items()}}
    raise InputError(f"this prior holds a {type(value).__name__}, which cannot be saved")


def _decode_value(value: Json) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case list():
            return tuple(map(_decode_value, value))
        case {"number": number}:
            return _decode_number(number)
        case {"array": list(numbers), "shape": list(shape), "of": str(dtype)}:
            return np.array(numbers, dtype=DTYPES[dtype]).reshape(shape)
        case {"interval": [lower, upper]} | {"integers": [lower, upper]}:
            return (Interval if "interval" in value else IntegerRange)(*map(_decode_number, (lower, upper)))
        case {"points": list(values)}:
            return FiniteSet(np.array(values, dtype=float))
        case {"expression": tree}:
            return _decode_expression(tree)
        case {"kind": _}:
            return decode_prior(value)
        case {"table": dict(entries)}:
            return {name: _decode_value(item) for name, item in entries.items()}
    raise ValueError(f"{json.dumps(value):.60} is not a value of any known type")


def _encode_number(number: float) -> float | str:
    """JSON has no infinities and no NaN, so those are written "inf", "-inf" and "nan"."""
    return float(number) if math.isfinite(number) else repr(float(number))


def _decode_number(number: Json) -> float:
    if type(number) not in (int, float) and number not in ("inf", "-inf", "nan"):
        raise TypeError(f"{json.dumps(number):.60} is not a number")
    return float(number)


def _encode_array(array: Array) -> Json:
    numbers = array.ravel().tolist()
    return numbers if np.isfinite(array).all() else list(map(_encode_number, numbers))


def _encode_expression(node: Expression) -> Json:
    """Return nested lists, each an operation and its arguments: `["log", ["-", 1.0, "x"]]`."""
    match node:
        case NumberLiteral(value):
            return _encode_value(float(value))
        case Variable(name):
            return name
        case TextLiteral(value):
            return {"text": value}
        case Operation(operation, arguments):
            return [operation, *map(_encode_expression, arguments)]
    return {"function": None}


def _decode_expression(tree: Json) -> Expression:
    match tree:
        case int(number) | float(number) | {"number": number}:
            return NumberLiteral(_decode_number(number))
        case str(name):
            return Variable(name)
        case {"text": str(text)}:
            return TextLiteral(text)
        case [str(operation), *arguments] if operation in expressions.OPERATIONS and arguments:
            return Operation(operation, tuple(map(_decode_expression, arguments)))
        case {"function": None}:
            return expressions.FUNCTION_PLACEHOLDER
    raise ValueError(f"{json.dumps(tree):.60} is not an expression")


def _encode_report(report: Report) -> Json:
    sources = [[label, encode_prior(prior)] for label, prior in report.sources.items()]
    return {
        "method": report.method,
        "title": report.title,
        "beliefs": [_encode_row(row) for row in report.rows],
        "figures": {name: _encode_number(value) for name, value in report.figures.items()},
        "notes": list(report.notes),
    } | ({"sources": sources} if sources else {})


def _decode_report(entry: Json) -> Report:
    figures = {name: _decode_number(value) for name, value in _require_type(entry["figures"], dict).items()}
    return Report(
        method=_require_type(entry["method"], str),
        title=_require_type(entry["title"], str),
        rows=tuple(map(_decode_row, _require_type(entry["beliefs"], list))),
        log_evidence=figures.pop("log evidence", None),
        figures=figures,
        notes=tuple(_require_type(note, str) for note in _require_type(entry["notes"], list)),
        sources={_require_type(label, str): decode_prior(body) for label, body in entry.get("sources", ())},
    )


def _encode_row(row: ReportRow) -> Json:
    belief = row.belief
    entry = {
        "text": belief.text,
        "statistic": _encode_statistic(belief.statistic),
        "versus": belief.versus and _encode_statistic(belief.versus),
        "stated": [_encode_number(belief.lower), _encode_number(belief.upper)],
        "achieved": _encode_number(row.achieved),
        "met": bool(row.met),
        "binds": bool(row.binds),
        "multiplier": None if row.multiplier is None else _encode_number(row.multiplier),
        "before": None if row.before is None else _encode_number(row.before),
        "error": None if row.error is None else _encode_number(row.error),
        "tail_masses": row.tail_masses and list(map(_encode_number, row.tail_masses)),
    }
    return {name: value for name, value in entry.items() if value is not None}


def _decode_row(entry: Json) -> ReportRow:
    lower, upper = map(_decode_number, entry["stated"])
    versus = _decode_statistic(entry["versus"]) if "versus" in entry else None
    text, statistic = _require_type(entry["text"], str), _decode_statistic(entry["statistic"])
    belief = Belief(text, statistic, lower, upper, versus)
    keys = "multiplier", "before", "error"
    optional: Json = {key: _decode_number(entry[key]) for key in keys if key in entry}
    if "tail_masses" in entry:
        below, above = map(_decode_number, entry["tail_masses"])
        optional["tail_masses"] = below, above
    met, binds = (_require_type(entry[key], bool) for key in ("met", "binds"))
    return ReportRow(belief, _decode_number(entry["achieved"]), met, binds, **optional)


def _encode_statistic(statistic: Statistic) -> Json:
    trees = {"of": statistic.of, "given": statistic.given, "other": statistic.other}
    entry = {"kind": statistic.kind} | {name: _encode_expression(t) for name, t in trees.items() if t}
    return entry | {"level": float(statistic.level)} if statistic.has_level else entry


def _decode_statistic(entry: Json) -> Statistic:
    statistic_type = STATISTIC_TYPES[entry["kind"]]
    given, other = (_decode_expression(entry[name]) if name in entry else None for name in ("given", "other"))
    level = _decode_number(entry["level"]) if statistic_type.has_level else 0.5
    return statistic_type(_decode_expression(entry["of"]), given, level, other)
