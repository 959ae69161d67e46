"""The manual's examples and the source's doctests run, links resolve, and the reference is complete."""

import doctest
import importlib
import pkgutil
import re
import tomllib
from pathlib import Path

import click
import pytest

import priorsmith
from docs.examples import DOCS, PAGES, blocks, run_page
from priorsmith.cli import main
from priorsmith.distributions.families import FAMILIES

PACKAGE = Path(priorsmith.__file__).parent

# Found by text search, because some other modules import optional frameworks.
DOCTEST_MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.fixture(autouse=True)
def _restore_family_registry():
    """A family that a page defines must not reach the other tests."""
    known = set(FAMILIES)
    yield
    for name in set(FAMILIES) - known:
        del FAMILIES[name]


def list_pages(predicate=lambda page: True):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if predicate(page)], ids=lambda page: page.stem
    )


@list_pages()
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page, frameworks=False)


@pytest.mark.frameworks
@list_pages(lambda page: any(block.needs_framework for block in blocks(page)))
def test_framework_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page, frameworks=True)


@list_pages()
def test_links_and_images_exist(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+\.[a-z]+)[#)]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("module_name", DOCTEST_MODULES)
def test_doctests_pass(module_name):
    results = doctest.testmod(importlib.import_module(module_name))
    assert results.attempted > 0
    assert results.failed == 0


def read_page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def test_api_reference_covers_public_and_documented_names():
    listed = re.findall(r"^::: (\S+)", read_page("api.md"), flags=re.MULTILINE)
    expected = {f"priorsmith.{name}" for name in priorsmith.__all__}
    for page in PAGES:
        imports = re.findall(
            r"^from (priorsmith\S*) import (.+)", page.read_text(encoding="utf-8"), re.MULTILINE
        )
        expected |= {f"{module}.{name}" for module, names in imports for name in names.split(", ")}
    assert expected - set(listed) == set()
    for name in listed:
        pkgutil.resolve_name(":".join(name.rsplit(".", 1)))


def test_command_table_lists_every_command():
    commands = main.list_commands(click.Context(main))
    section = read_page("command-line.md").partition("## Commands")[2].partition("\n## ")[0]
    assert sorted(re.findall(r"^\| `([\w-]+)` \|", section, flags=re.MULTILINE)) == sorted(commands)


def test_navigation_and_index_list_every_page():
    expected = {page.name for page in DOCS.glob("*.md")} - {"index.md"}
    _, *sections = tomllib.loads((DOCS.parent / "zensical.toml").read_text(encoding="utf-8"))["project"][
        "nav"
    ]
    entries = [entry for section in sections for pages in section.values() for entry in pages]
    assert sorted(name for entry in entries for name in entry.values()) == sorted(expected)
    assert set(re.findall(r"\]\(([\w-]+\.md)", read_page("index.md"))) == expected
