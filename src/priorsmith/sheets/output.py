"""Write a build's files atomically, replacing only those whose digests the previous report lists."""

import contextlib
import hashlib
import html
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..distributions.prior import Prior
from ..errors import InputError
from ..files import refuse_overwrite
from ..formatting import join_with_conjunction
from ..targets import TARGETS

REPORT_NAME = "report.html"
_MANIFEST = re.compile(r"<!-- priorsmith build: ([0-9a-f ]*) -->\s*\Z")


def get_file_name(parameter: str) -> str:
    """Return a file name in which separators, reserved characters and a leading dot are percent-encoded."""
    parts = list(parameter)
    for index, character in enumerate(parameter):
        if character in '%/\\<>:"|?*' or not character.isprintable() or (index, character) == (0, "."):
            parts[index] = "".join(f"%{byte:02X}" for byte in character.encode(errors="replace"))
    return "".join(parts) + ".json"


def write_priors(
    out: str | os.PathLike[str],
    priors: Mapping[str, Prior],
    report: str,
    input_paths: Iterable[Path],
    other_files: Mapping[str, str] | None = None,
) -> list[Path]:
    """Write `other_files` (text by name), each prior and the report to `out`, and return their paths."""
    from ..storage import dumps

    files = {**(other_files or {}), **{get_file_name(name): dumps(prior) for name, prior in priors.items()}}
    files[REPORT_NAME], directory = report, Path(out).expanduser()
    refuse_overwrite((directory / name for name in files), list(input_paths))
    try:
        write_files(directory, files)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror or error}") from None
    return [directory / name for name in files]


def write_files(directory: Path, files: Mapping[str, str]) -> None:
    """Write all of `files` (text by name), or none. The manifest is appended to the report."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"cannot write to {directory}: it is a file, not a directory")
    files = {**files, REPORT_NAME: files[REPORT_NAME] + _build_manifest(directory, files)}
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=directory) as temp, contextlib.ExitStack() as rollback:
        new, old = Path(temp, "new"), Path(temp, "old")
        new.mkdir()
        old.mkdir()
        for name, text in files.items():
            (new / name).write_bytes(text.encode())
        for name in files:
            if os.path.lexists(target := directory / name):
                shutil.copymode(target, new / name)
                target.replace(old / name)
                rollback.callback((old / name).replace, target)
            else:
                rollback.callback(target.unlink, missing_ok=True)
            (new / name).replace(target)
        rollback.pop_all()


def _build_manifest(directory: Path, files: Mapping[str, str]) -> str:
    """Return the digests of the builds' files, or raise `InputError` if `files` would replace another."""
    existing = {name: text for name in files if (text := _read_file(directory / name)) is not None}
    owned = _read_manifest(directory, existing.get(REPORT_NAME, ""))
    replaced = {name: _compute_digest(text) for name, text in existing.items() if name != REPORT_NAME}
    foreign = [REPORT_NAME] if owned is None and REPORT_NAME in existing else []
    owned = owned or Counter()
    foreign += [name for name in replaced if replaced[name] not in owned and existing[name] != files[name]]
    if foreign:
        raise InputError(
            f"cannot write to {directory}: that would replace {join_with_conjunction(foreign[:10])}, which "
            "build did not write or which was edited since. Move or delete each, or choose another directory"
        )
    owned -= Counter(replaced.values())
    owned += Counter(_compute_digest(text) for name, text in files.items() if name != REPORT_NAME)
    return f"\n<!-- priorsmith build: {' '.join(sorted(owned.elements()))} -->\n"


def _read_file(path: Path) -> str | None:
    """Return the text of a regular file, "" for another kind of entry, and None if `path` does not exist."""
    if path.is_file(follow_symlinks=False):
        return path.read_text(encoding="utf-8", errors="replace")
    return "" if path.exists(follow_symlinks=False) else None


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _read_manifest(directory: Path, report: str) -> Counter[str] | None:
    """Return the digests of the files that were written with `report`, or None if no build wrote it."""
    if manifest := _MANIFEST.search(report):
        return Counter(manifest[1].split())
    if "</code>, made with priorsmith." not in report:
        return None
    # A report without a manifest owns the saved priors and the code of the parameters that it lists.
    names = [html.unescape(name) for name in re.findall(r'<a href="#prior-\d+">([^<]*)</a>', report)]
    saved = [_read_file(directory / get_file_name(name)) or "" for name in names]
    code = [_read_file(directory / target.filename) or "" for target in TARGETS.values()]
    comment = rf"(#|//) (\w+, for )?({'|'.join(map(re.escape, names))}): "
    texts = [text for text in saved if '"format": "priorsmith"' in text]
    return Counter(map(_compute_digest, texts + [text for text in code if re.search(comment, text)]))
