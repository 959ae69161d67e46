"""A file is written whole or not at all."""

import pytest

import priorsmith as ps
from priorsmith.files import replace_atomically, write_atomically


def test_failed_write_keeps_old_file(tmp_path):
    path = tmp_path / "prior.json"
    write_atomically(path, "old ≤")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_bytes() == "old ≤".encode()
    assert list(tmp_path.iterdir()) == [path]


def test_links_and_permissions_survive(tmp_path):
    path, link = tmp_path / "private", tmp_path / "link"
    path.touch(mode=0o600)
    link.symlink_to(path)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


@pytest.mark.parametrize(
    ("name", "expected_message"), [("missing/prior.json", "does not exist"), (".", "directory")]
)
def test_invalid_path_is_named(tmp_path, name, expected_message):
    with pytest.raises(ps.InputError, match=expected_message):
        write_atomically(tmp_path / name, "")
