"""Saving and loading models."""

import dataclasses
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

from jaxlinrl import InputError, envs
from jaxlinrl.config.catalog import make_model
from tests.envs.models import assert_same_model, random_arrays

DATA = Path(__file__).parent / "data"
ARRAYS = dict(zip(("features", "transitions", "rewards"), random_arrays(0), strict=True))
DENSE = envs.from_arrays(**ARRAYS, horizon=4)
MODELS = {
    "stationary": DENSE,
    "one stage": envs.from_arrays(**ARRAYS, horizon=1),
    "one state": envs.from_arrays(*random_arrays(0, 1, 1, 1), horizon=2),
    "staged": envs.from_arrays(*random_arrays(1, stages=(3,)), initial=np.eye(3), reward_noise=0.1),
    "named": dataclasses.replace(DENSE, state_names=("=A1", "ζ", "a/b"), action_names=("0", " ")),
    "factored": envs.from_factors(
        ARRAYS["features"],
        ARRAYS["transitions"],
        np.eye(3),
        ARRAYS["rewards"],
        2,
        jumps=np.ones((2, 3, 2), int),
        zeta=0.1,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_digit_for_digit(name, tmp_path):
    envs.save_model(MODELS[name], stream := io.BytesIO())
    assert_same_model(envs.load_model(stream), MODELS[name])
    envs.save_model(MODELS[name], tmp_path / "model.npz")
    assert_same_model(make_model(str(tmp_path / "model.npz")), MODELS[name])
    assert [path.name for path in tmp_path.iterdir()] == ["model.npz"]


def test_a_file_of_format_1_still_opens():
    tables = envs.from_csv(DATA / "machine.csv", DATA / "machine-features.csv", 4, "good")
    assert_same_model(envs.load_model(DATA / "machine-format-1.npz"), tables, atol=1e-15)


def test_plain_savez_is_enough(tmp_path):
    np.savez(tmp_path / "own.npz", **ARRAYS)
    assert_same_model(make_model(str(tmp_path / "own.npz"), {"horizon": 4}), DENSE)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(stream, **arrays):
        stream.write(b"half")
        raise OSError("No space left on device")

    envs.save_model(DENSE, tmp_path / "model.npz")
    monkeypatch.setattr(np, "savez_compressed", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        envs.save_model(MODELS["staged"], tmp_path / "model.npz")
    assert_same_model(envs.load_model(tmp_path / "model.npz"), DENSE)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "model format 4.*upgrade"),
        ({"rewards": None}, "no array 'rewards'"),
        ({"intial": np.ones(3) / 3}, "Did you mean 'initial'"),
        ({"horizon": None}, "pass horizon="),
        ({"state_names": ["a", "b"]}, r"state_names must have shape \[3\]"),
        ({"transitions": ARRAYS["transitions"] / 2}, r"transitions\[0, 0\] sums to 0.5"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(change, message, tmp_path):
    arrays = ARRAYS | {"horizon": 2} | change
    np.savez(tmp_path / "bad.npz", **{name: x for name, x in arrays.items() if x is not None})
    with pytest.raises(InputError, match=f"bad.npz: .*{message}"):
        envs.load_model(tmp_path / "bad.npz")


class Tripwire:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Tripwire(tmp_path / "unpickled")] * 3, object)
    np.savez(tmp_path / "objects.npz", **ARRAYS, horizon=2, state_names=objects)
    with pytest.raises(InputError, match="state_names holds pickled Python objects"):
        envs.load_model(tmp_path / "objects.npz")
    objects.dump(tmp_path / "pickle.npz")
    with pytest.raises(InputError, match=r"not a whole \.npz file"):
        envs.load_model(tmp_path / "pickle.npz")
    assert not (tmp_path / "unpickled").exists()


def test_a_damaged_file_is_refused_or_read_whole():
    envs.save_model(DENSE, stream := io.BytesIO())
    whole = stream.getvalue()
    for place in range(0, len(whole), 7):
        with pytest.raises(InputError):
            envs.load_model(io.BytesIO(whole[:place]))
        damaged = whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :]
        try:
            loaded = envs.load_model(io.BytesIO(damaged))
        except InputError:
            continue
        assert_same_model(loaded, DENSE)


def test_a_huge_model_is_refused_from_its_headers():
    header = {"descr": "|u1", "fortran_order": False, "shape": (50_000, 4, 50_000)}
    with (
        zipfile.ZipFile(stream := io.BytesIO(), "w") as archive,
        archive.open("transitions.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match=r"would need 80\.0 GB"):
        envs.load_model(stream)
