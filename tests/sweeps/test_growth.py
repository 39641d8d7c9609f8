"""Folders that gain agents, settings, ζ and models."""

import shutil

import pytest

import jaxlinrl as jl
from tests.sweep_helpers import Budgeted, Greedy, assert_same, bandits, small
from tests.sweeps.folders import assert_refused, interrupt_after, resumed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unedited", "one_width")]

WIDER = {"agents": {"new": Budgeted(), "greedy": jl.grid(Greedy(), noise=[2, 1, 0.1, 0.3])}}
MORE = WIDER | {"zeta": [0.5, 0.25, 0.1, 0], "seeds": 6}
HELD = 2 * 2 * 5 * 100


def halved(key, zeta):
    return bandits(key, zeta / 2)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    jl.sweep(**small(), out=(folder := tmp_path_factory.mktemp("swept")))
    return folder


@pytest.fixture
def folder(swept, tmp_path):
    return shutil.copytree(swept, tmp_path / "copy")


@pytest.mark.parametrize(
    "changes",
    [
        WIDER,
        {"zeta": [0.1, 0, 0.25]},
        {"zeta": [0.25, 0]},
        {"agents": {"greedy": [Greedy(1), Budgeted(), Greedy(0.3)]}},  # the labels change
        MORE | {"model": {"half": halved, "whole": bandits}},
    ],
)
def test_only_what_is_new_is_computed(folder, changes):
    expected = jl.sweep(**small(**changes))
    data, found = resumed(folder, **changes)
    assert found == HELD
    assert_same(data, expected)
    data, found = resumed(folder, **changes)
    assert found == expected["ok"].size * 100
    assert_same(data, expected)


def test_growth_in_steps_survives_an_interruption(folder):
    with pytest.raises(KeyboardInterrupt):
        jl.sweep(**small(**WIDER), out=folder, progress=interrupt_after(HELD + 800))
    assert jl.load(folder).sizes["agent"] == 2
    data, found = resumed(folder, **MORE, overwrite=True)
    assert found >= HELD + 800
    assert_same(data, jl.sweep(**small(**MORE)))
    assert_refused(folder, "different experiment", **WIDER, seeds=6)


def test_shards_grow_and_merge(tmp_path):
    own = [tmp_path / "a", tmp_path / "b"]
    for changes in ({}, MORE):
        for number, folder in enumerate(own, 1):
            jl.sweep(**small(**changes), out=folder, shard=(number, 2))
        assert_same(jl.merge(*own, out=tmp_path / "merged"), jl.sweep(**small(**changes)))
    jl.sweep(**small(**MORE), out=tmp_path / "fresh", shard=(2, 2))
    with pytest.raises(jl.InputError, match="grew by other steps"):
        jl.merge(own[0], tmp_path / "fresh")
    shutil.copytree(tmp_path / "fresh/batches", own[0] / "batches", dirs_exist_ok=True)
    assert_refused(own[0], "by other steps", **MORE)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"zeta": [0, 0.1, 0.5]}, "zeta is"),
        ({"agents": {"greedy": jl.grid(Greedy(), noise=[0.3, 2, 3])}}, "agents is"),
        (MORE | {"root_seed": 1}, "root_seed is"),
        (MORE | {"model": halved}, "model.type is"),
        (MORE | {"switches": True}, "switches is false there"),
        (MORE | {"probe": "policy"}, "probes is null there"),
        (MORE | {"seeds": 4}, "5 seeds, more than"),
    ],
)
def test_what_would_lose_or_mix_results_is_refused(folder, changes, message):
    assert_refused(folder, message, **changes)
