"""The library's messages and numbers, reworded for a user who writes no code."""

import math
import re

from ..beliefs.forms import parse_support
from ..beliefs.statistics import Probability
from ..distributions.report import ReportRow
from ..errors import NoOptimumError, PriorError
from ..formatting import format_number

_END = r"-?(?:inf|\d+(?:\.\d+)?(?:e[-+]\d+)?)"
#: A support as the library prints it. The preceding word distinguishes it from an interval in a belief.
_SUPPORT = re.compile(
    rf"\b([Oo]n|to|is|for|outside|lie in|support) ([(\[]{_END}, {_END}[)\]]|{_END}\.\.{_END})",
)
#: Patterns of library terms, and their replacements, in order of application.
_REPLACEMENTS = {
    r"(?m)\n.*\n *\^+$": "",  # An excerpt and its caret, which need a monospaced block.
    r" in the range of all numbers": "",
    r"give a bounded support|(?<=\. )Bound the support": "set limits under “Values”",
    r"(?<=\. )set limits": "Set limits",
    r"\bfit with support=": "“Values” and “Fit to my beliefs”",
    r"\bsupport\b": "range of values",
    r"\buse fit\b": "pick a family",
    r"\bmaxent\b": "maximum entropy",
    r"\buse the method,": "use a log pool,",
    r"[Ss]et (?:--|the )encoding(?: to its encoding)?": "save it as “CSV UTF-8”",
    r"\. State one, or give a full form .*": " yet",
    r"comes closest, but misses:(?:\n +.*)*": "comes closest. Accept it, or pick another prior",
    r"(?:The nearest fit has .*:\n)? *belief +stated +achieved.*(?:\n(?! *Revise).*)*\n": "",
    r"accept the nearest fit with the closest fit": "accept the closest fit",
    r"the hyperparameters meet": "the unknown parameters meet",
    r"has no free hyperparameter": "has no parameter left to fit",
    r", so the entropy grows without limit": "",
    r": (?:they can change together, with|a range of values has) the same entropy": "",
    r"\bpass the closest\b": "accept the closest",
    r"Gaussian copula of these": "dependence between these",
    r"say which column": "say which outcome",
    r"a model needs a definition, as in .*": "define an outcome first",
    r"a name must have from 1 to": "each parameter needs a name, of up to",
    r"no belief bounds (\S+)\.(\w+)": r"no belief limits the \2 of \1",
    r"Add a belief such as": "Add a range for an outcome that depends on it, or a belief such as",
    r", and named columns are for reweight": "",
}


def reword_message(text: str) -> str:
    text = _SUPPORT.sub(_describe_support, text)
    for pattern, replacement in _REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    return text


def _describe_support(match: re.Match[str]) -> str:
    try:
        support = parse_support(match[2])
    except PriorError:
        return match[0]
    lower, upper = (format_number(end, digits=12) for end in (support.lower, support.upper))
    match math.isfinite(support.lower), math.isfinite(support.upper):
        case True, True:
            ends = f"from {lower} to {upper}"
        case True, False:
            ends = f"from {lower} up"
        case False, True:
            ends = f"up to {upper}"
        case _:
            ends = "of all numbers"
    prefix = {"on": "in the ", "On": "In the ", "support": ""}.get(match[1], f"{match[1]} the ")
    return f"{prefix}{'whole-number ' * support.discrete}range {ends}"


def serialize_error(error: PriorError) -> dict[str, object]:
    kind = "underdetermined" if isinstance(error, NoOptimumError) else "invalid"
    return {"kind": kind, "message": reword_message(error.render("page")), "conflict": []}


def format_achieved(row: ReportRow) -> str:
    """Return the achieved value in the units of the stated one, with enough digits to tell them apart."""
    # A probability is in percent, or in parts of the stated fraction's denominator.
    unit = (
        re.search(r"(?:%|/([1-9]\d*))$", row.belief.text)
        if isinstance(row.belief.statistic, Probability)
        else None
    )
    factor = int(unit[1] or 100) if unit else 1
    return format_number(factor * row.achieved, 0 if row.met else factor * abs(row.miss), 3) + (
        unit[0] if unit else ""
    )
