import json
import zipfile
from unittest.mock import Mock

import pytest

import truelap
from support.traces import hidden_wait


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "run.truelap"
    hidden_wait().scope("step", 0, 1200).load().save(path)
    return path


def test_reloading_gives_identical_tables(saved):
    before, after = hidden_wait().scope("step", 0, 1200).load(), truelap.load(saved)
    for by in ("op", "kernel", "shape", "scope"):
        assert after.to_dict(by=by) == before.to_dict(by=by)
    assert after.spans().equals(before.spans())


def test_cached_tables_are_used_only_by_the_code_that_made_them(tmp_path, monkeypatch):
    monkeypatch.setattr("truelap.analysis.snapshot._MIN_SPANS", 0)
    path, before = tmp_path / "run.truelap", hidden_wait().load()
    before.save(path)
    for stale in (False, True):
        if stale:
            monkeypatch.setattr("truelap.analysis.snapshot._fingerprint", lambda: 0)
        after = truelap.load(path)
        assert after.to_dict() == before.to_dict()
        assert ("attribution" in vars(after._analysis)) == stale


def test_it_holds_only_parquet_and_json(saved):
    names = zipfile.ZipFile(saved).namelist()
    assert {name.rpartition(".")[2] for name in names} == {"json", "parquet"}


def test_a_file_from_a_newer_version_is_refused(tmp_path):
    path = tmp_path / "future.truelap"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("truelap.json", json.dumps({"version": 99}))
    with pytest.raises(truelap.TruelapError, match=r"future\.truelap.*version 99.*upgrade"):
        truelap.load(path)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: data.replace(b"PAR1", b"oops")]
)
def test_a_damaged_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(truelap.TruelapError, match=r"run\.truelap: is a damaged"):
        truelap.load(saved)


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    def fail(archive, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("truelap.model.stored.archive.write_archive", fail)
    with pytest.raises(truelap.TruelapError, match="No space left"):
        hidden_wait().load().save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_file_that_may_not_be_read_is_refused_by_name(tmp_path, monkeypatch):
    path = tmp_path / "trace.json"
    path.write_text("[]")
    # A mode would not stop root.
    monkeypatch.setattr(type(path), "open", Mock(side_effect=PermissionError(13, "denied")))
    with pytest.raises(truelap.TruelapError, match=r"trace\.json: cannot be read: denied"):
        truelap.load(path)
