"""Saved priors give identical numbers, old files keep opening, and damaged ones are refused."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import priorsmith as ps
from priorsmith import storage
from priorsmith.storage import encoding
from tests.saved.make import compute_summary, get_example_builders

SAVED_DIRECTORY = Path(__file__).parent / "saved"
EXAMPLES = get_example_builders()


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.mark.parametrize("name", EXAMPLES)
def test_round_trip_is_exact(name, tmp_path):
    prior = EXAMPLES[name]()
    prior.save(tmp_path / "prior.json")
    loaded = ps.load(tmp_path / "prior.json")
    assert parse_strict_json((tmp_path / "prior.json").read_text(encoding="utf-8"))["version"] == 1
    assert type(loaded) is type(prior)
    np.testing.assert_equal(compute_summary(loaded), compute_summary(prior))
    np.testing.assert_equal(loaded.rvs(5, rng=1), prior.rvs(5, rng=1))
    assert str(loaded.report) == str(prior.report)
    assert storage.dumps(pickle.loads(pickle.dumps(loaded))) == storage.dumps(prior)


def test_every_kind_has_version_1_file():
    kinds = {
        parse_strict_json(path.read_bytes())["prior"]["kind"]
        for path in (SAVED_DIRECTORY / "v1").glob("*.json")
    }
    assert kinds == set(encoding.KINDS)


@pytest.mark.parametrize(
    ("name", "expected"), json.loads((SAVED_DIRECTORY / "v1-numbers.json").read_text()).items()
)
def test_version_1_files_load(name, expected):
    assert compute_summary(ps.load(SAVED_DIRECTORY / "v1" / f"{name}.json")) == pytest.approx(
        expected, rel=1e-9, abs=1e-12
    )


@pytest.mark.parametrize("path", sorted((SAVED_DIRECTORY / "v1").glob("*.json")), ids=lambda path: path.stem)
def test_resaving_preserves_keys_and_values(path):
    def remove_optional_keys(entry):
        return {key: value for key, value in entry.items() if key not in ("constants", "tail_masses")}

    expected = json.loads(path.read_bytes(), object_hook=remove_optional_keys)
    actual = json.loads(storage.dumps(ps.load(path)), object_hook=remove_optional_keys)
    assert actual["prior"] == expected["prior"]


def test_freeform_writes_expected_keys():
    state = json.loads(storage.dumps(EXAMPLES["posterior-from-a-function"]()))["prior"]["state"]
    assert list(state) == ["terms", "support", "mesh", "log_normaliser", "constants"]
    assert list(state["mesh"]["table"]) == ["anchors", "offsets", "breaks", "integer", "points"]
    (interpolant,) = (term["table"] for _, term in state["terms"] if "table" in term)
    assert list(interpolant) == ["mesh", "level", "softened", "smooth"]
    assert state["constants"]["table"] == {
        "quadrature_order": 24,
        "log_panel_ratio": 4,
        "min_log_offset": 1e-300,
        "min_integer_log_offset": 2**20,
        "asinh_scale": 1000,
    }


@pytest.mark.parametrize("key", encoding.MESH_CONSTANTS)
def test_load_rejects_different_mesh_constants(key):
    document = json.loads(storage.dumps(ps.load(SAVED_DIRECTORY / "v1" / "maxent.json")))
    del document["checksum"]
    document["prior"]["state"]["constants"]["table"][key] = 7
    with pytest.raises(ps.InputError, match=f"{key}=7"):
        storage.loads(json.dumps(document))


def test_joint_report_preserves_tail_masses():
    prior = ps.fit("LKJ(dim=3)", "P(-0.5 < r < 0.5) = 0.8")
    assert prior.report.rows[0].tail_masses == pytest.approx((0.1, 0.1))
    assert storage.loads(storage.dumps(prior)).report.rows[0].tail_masses == prior.report.rows[0].tail_masses


def test_beliefs_round_trip():
    prior = ps.maxent("E[x | x > 1] = 2", "0.2 <= P(x in {0, 3}) <= 0.3", "median = 2", support="0..3")
    assert storage.loads(storage.dumps(prior)).report == prior.report


def test_python_function_is_saved_as_text():
    prior = ps.maxent(ps.expectation(lambda x: np.tanh(x), equals=0.3), support="[-2, 2]")
    loaded = storage.loads(storage.dumps(prior))
    assert loaded.report.beliefs[0].text == prior.report.beliefs[0].text
    assert loaded.expect(np.tanh) == pytest.approx(0.3)
    with pytest.raises(ps.InputError, match="not its Python function"):
        ps.maxent(*loaded.report.beliefs, support="[-2, 2]")


def test_posterior_preserves_evidence_and_prior():
    posterior = ps.Beta(2, 8).update("Bernoulli(x)", data=[1])
    loaded = storage.loads(storage.dumps(posterior))
    assert loaded.report.log_evidence == loaded.report.figures["log evidence"] == posterior.log_evidence
    assert list(loaded.report.figures) == ["log evidence", "observations", "tail probability"]
    assert loaded.evidence == pytest.approx(0.2) and loaded.report.sources["prior"] == ps.Beta(2, 8)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reformatted_file_loads(encoding):
    document = json.loads(storage.dumps(ps.Gamma(2, rate=1e-7)).replace("2.0", "2"))
    text = json.dumps(document, indent=4, sort_keys=True).replace("\n", "\r\n")
    assert storage.loads(text.encode(encoding)) == ps.Gamma(2, rate=1e-7)


VALID_TEXT = storage.dumps(ps.Normal(0, 1.5))
TEXT_WITHOUT_CHECKSUM = json.dumps(
    {key: value for key, value in json.loads(VALID_TEXT).items() if key != "checksum"}
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not JSON"),
        (VALID_TEXT[:60], "not JSON"),
        (b"\x80\x04pickle", "not JSON"),
        ("[1, 2]", "not a saved prior"),
        (VALID_TEXT.replace('"version": 1', '"version": 2'), "newer than this release"),
        (VALID_TEXT.replace('"version": 1', '"version": "1"'), "not a format version"),
        (VALID_TEXT.replace("1.5", "2.5"), "does not match its checksum"),
        (TEXT_WITHOUT_CHECKSUM.replace("1.5", "-1"), "sigma must be"),
        (TEXT_WITHOUT_CHECKSUM.replace("Normal", "os.system"), "not a kind of prior"),
        (TEXT_WITHOUT_CHECKSUM.replace('"state"', '"stale"'), "'state' is missing"),
        ("[" * 100_000, "nested more than"),
        (TEXT_WITHOUT_CHECKSUM.replace("1.5", "[" * 300 + "]" * 300), "nested more than"),
    ],
    ids=range(12),
)
def test_damaged_and_newer_files_are_rejected(content, message):
    with pytest.raises(ps.InputError, match=message):
        storage.loads(content)


def iter_fields(value):
    keys = list(value) if isinstance(value, dict) else range(min(len(value), 3))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iter_fields(value[key])


@pytest.mark.parametrize("name", ["maxent", "smooth", "posterior-from-a-function", "linear-pool"])
def test_corrupted_field_is_rejected_or_usable(name):
    document = parse_strict_json((SAVED_DIRECTORY / "v1" / f"{name}.json").read_bytes())
    del document["checksum"]
    for container, key in list(iter_fields(document)):
        original = container[key]
        for replacement in (None, "text", []):
            container[key] = replacement
            try:
                prior = storage.loads(json.dumps(document))
            except ps.InputError:
                continue
            assert 0 <= prior.cdf(0.3) <= 1 and isinstance(str(prior.report), str)
        container[key] = original


def test_missing_or_oversized_file_is_rejected(tmp_path, monkeypatch):
    with pytest.raises(ps.InputError, match="cannot read"):
        ps.load(tmp_path / "absent.json")
    monkeypatch.setattr(storage, "MAX_BYTES", 50)
    (tmp_path / "large.json").write_text(VALID_TEXT)
    with pytest.raises(ps.InputError, match="over the limit"):
        ps.load(tmp_path / "large.json")


def test_failed_save_preserves_existing_file(tmp_path):
    class Custom(ps.Normal):
        pass

    (tmp_path / "prior.json").write_text(VALID_TEXT)
    with pytest.raises(ps.InputError, match="Custom cannot be saved"):
        ps.Truncated(Custom(0, 1), 0, math.inf).save(tmp_path / "prior.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == [VALID_TEXT]
