import io
import json
import pickle
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import writers
from helpers import loaded
from hypothesis import given, settings
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.base import limits


class Touch:
    """Unpickling this in the usual way makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def refused(path, message):
    with pytest.raises(DemograftError, match=message):
        loaded(path, path.with_name("out"))
    assert not path.with_name("out").exists()


def npy_header(shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return header.getvalue()


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_runs_nothing(protocol, tmp_path):
    content = pickle.dumps([{"obs": Touch(tmp_path / "ran")}], protocol)
    (tmp_path / "file.pkl").write_bytes(content)
    refused(tmp_path / "file.pkl", "outside the allow-list")
    assert not (tmp_path / "ran").exists()
    pickle.loads(content)
    assert (tmp_path / "ran").exists()


def test_pickles_inside_other_files_run_nothing(tmp_path):
    planted = Touch(tmp_path / "ran")
    np.save(tmp_path / "file.npy", np.array([planted]))
    refused(tmp_path / "file.npy", "outside the allow-list")
    refused(
        writers.npz(tmp_path / "file.npz", obs=np.array([planted]), acts=[1]), "'obs' is pickled"
    )
    for zipped in (True, False):
        torch.save(planted, tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
        with pytest.raises(DemograftError, match="outside the allow-list"):
            demograft.import_policy(tmp_path / "model.pt", env="Hopper-v5", out=tmp_path / "out")
    assert not (tmp_path / "ran").exists()


def test_an_environment_named_by_a_file_imports_nothing(hopper_episodes, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    about = writers.minari(hopper_episodes, tmp_path / "set") / "data/metadata.json"
    metadata = json.loads(about.read_text())

    def name(env):
        spec = json.dumps({"id": env, "entry_point": "planted:Env"})
        about.write_text(json.dumps(metadata | {"env_spec": spec}))
        return env

    loaded(tmp_path / "set", tmp_path / "out", env := name("Env-v0"))
    demograft.train("bc", env=env, demos=tmp_path / "out", out=tmp_path / "bc", steps=5)
    with pytest.raises(DemograftError, match=f"was made for {name('planted:Env-v0')}"):
        loaded(tmp_path / "set", tmp_path / "out")
    assert not (tmp_path / "ran").exists()


def test_pickles_that_claim_too_much(tmp_path):
    nested = [1.0] * 100
    for _ in range(12):
        nested = [nested] * 100
    cases = {
        "claims more than it holds": b"\x80\x04Nr" + struct.pack("<I", 2**31 - 1) + b".",
        "cannot be read as a pickle": b"\x80\x04\x8e" + struct.pack("<Q", 2**45) + b".",
        "unpacked bytes": pickle.dumps({"obs": nested, "acts": nested}),
    }
    for message, content in cases.items():
        (tmp_path / "file").write_bytes(content)
        refused(tmp_path / "file", message)


def test_numpy_headers_that_claim_too_much(tmp_path):
    (tmp_path / "file").write_bytes(npy_header((10**12, 14)))
    refused(tmp_path / "file", "more than it holds")
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        for name in ("obs.npy", "acts.npy"):
            archive.writestr(name, npy_header((10**12, 14)))
    refused(tmp_path / "file", "more than it holds")


def test_archives_that_unpack_to_too_much(tmp_path):
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        archive.writestr("policy.pth", b"")
        archive.getinfo("policy.pth").file_size = limits.MAX_IN_MEMORY + 1
    refused(tmp_path / "file", "the limit is 2,147,483,648")
    with pytest.raises(DemograftError, match="the limit is 2,147,483,648"):
        demograft.import_policy(tmp_path / "file", env="Hopper-v5", out=tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (10**12, 11)}, "the limit is 50,000,000"),
        ({"shape": (4 * 10**7, 11)}, "never filled"),
        ({"shape": (10, 11), "external": [("elsewhere", 0, 440)]}, "stored in another file"),
    ],
)
def test_hdf5_that_claims_too_much(options, message, tmp_path):
    with h5py.File(tmp_path / "file", "w") as file:
        for name in ("observations", "actions"):
            file.create_dataset(name, dtype="f4", **options)
    refused(tmp_path / "file", message)


def test_hdf5_links_to_other_files_are_not_followed(hopper_episodes, tmp_path):
    with h5py.File(tmp_path / "file", "w") as file:
        for name in writers.D4RL:
            file[name] = h5py.ExternalLink(
                str(writers.d4rl(hopper_episodes, tmp_path / "other")), name
            )
    refused(tmp_path / "file", "no name for the observation")


@pytest.mark.parametrize(
    "write", [writers.pickled, writers.plain_npz, writers.parquet_lists, writers.pandas_csv]
)
@settings(max_examples=15)
@given(edits=st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_flipped_bytes_load_or_give_our_error(write, hopper_episodes, tmp_path_factory, edits):
    path = write(hopper_episodes[:1], tmp_path_factory.mktemp("flipped") / "file")
    content = bytearray(path.read_bytes())
    for place, value in edits:
        content[place] = value
    path.write_bytes(content)
    try:
        outcome = len(loaded(path, path.with_name("out"))) <= len(hopper_episodes[0]["action"])
    except DemograftError as error:
        outcome = str(error).startswith(str(path))
    assert outcome


@pytest.mark.parametrize("shape", [(10**9, 0), (10**6, 0, 11), (100, 0)])
def test_arrays_without_a_width(shape, tmp_path):
    path = writers.npz(tmp_path / "file", obs=np.zeros(shape), acts=np.zeros(shape))
    refused(path, "holds no values|the limit is 50,000,000")


def test_an_archive_of_the_wrong_width_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    path = writers.npz(tmp_path / "file", obs=np.zeros((100, 500)), acts=np.zeros((100, 3)))
    monkeypatch.delattr(np.lib.format, "read_array")
    refused(path, "wrong width")


@pytest.mark.parametrize(("rows", "message"), [(1, "values in each obs"), (2000, "values, and")])
def test_parquet_that_unpacks_to_too_much(rows, message, tmp_path, monkeypatch):
    values = pa.array(np.zeros(8_000_000, np.int8))
    column = pa.ListArray.from_arrays(np.arange(rows + 1) * (len(values) // rows), values)
    pq.write_table(pa.table({"obs": column, "acts": np.zeros(rows)}), tmp_path / "file")
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    refused(tmp_path / "file", message)
