"""What becomes of a folder, decided from records and files' names alone: no agent, and no disk."""

import copy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlinrl as jl
from jaxlinrl.sweeps.read_folder import Folder
from jaxlinrl.sweeps.reconcile import Request, reconcile, reconcile_merged
from jaxlinrl.sweeps.spec.comparison import lineage_hash, own_hash
from jaxlinrl.sweeps.spec.record import numberings
from jaxlinrl.sweeps.storage.folder import Manifest, Piece, Shard, missing_runs, uncovered

PATH = Path("nowhere")


def record(noises=(1, 2), kind="mine:Agent", **changes):
    """That of 2 settings × 2 ζ × 5 seeds."""
    agents = [
        {"label": f"a({n})", "name": "a", "group": 0, "type": kind, "parameters": {"noise": n}}
        for n in noises
    ]
    model = {"type": "mine:family", "parameters": {}, "sizes": {"horizon": 1}}
    sizes = {"zeta": [0, 0.25], "seeds": 5, "episodes": 100, "at": None, "root_seed": 0}
    return {"jaxlinrl": jl.__version__, "agents": agents, "model": model} | sizes | changes


def holding(held, runs=range(20), kinds=("results",), finished=True):
    """A folder in which a sweep has left files of these kinds for these runs."""
    pieces = [Piece(PATH, own_hash(held), kind, 0, held["episodes"], runs) for kind in kinds]
    manifests = {Shard(): Manifest(held, {}, [own_hash(held)])}
    return Folder(PATH, manifests, held if finished else None, pieces)


def growing(held, wanted, **options):
    """A request whose part that was there has not been edited."""
    return Request(wanted, parts={lineage_hash(held): held}, **options)


def todo(agenda, shard=None):
    return missing_runs(agenda.pieces, agenda.record, shard or Shard(), agenda.keep_states)


def test_an_empty_folder_gets_every_run():
    agenda = reconcile(Folder(PATH), Request(record(), overwrite=True))
    assert (agenda.record, agenda.clear, agenda.hashes) == (record(), False, [own_hash(record())])
    assert todo(agenda) == [[range(20)]]
    assert todo(agenda, Shard(2, 4)) == [[range(5, 10)]]


@pytest.mark.parametrize(
    ("changes", "left"), [({}, []), ({"seeds": 7}, [range(20, 28)]), ({"jaxlinrl": "99.0"}, [])]
)
def test_only_missing_runs_are_left(changes, left):
    folder, request = holding(record()), Request(record(**changes))
    before = copy.deepcopy((folder, request))
    assert todo(reconcile(folder, request)) == [left]
    assert (folder, request) == before


def test_new_settings_and_zetas_are_groups_after_the_old_one():
    agenda = reconcile(holding(record()), growing(record(), record((3, 2, 1), zeta=[0.25, 1, 0])))
    assert numberings(agenda.record) == [
        ((2, 1), (2, 0), 0),
        ((1, 2), (1,), 0),
        ((0,), (0, 1, 2), 0),
    ]
    assert todo(agenda) == [[], [range(10)], [range(15)]]
    assert agenda.record["ancestors"] == [lineage_hash(record())]
    assert set(agenda.hashes) == {own_hash(record()), own_hash(agenda.record)}


def test_shards_that_grew_by_other_steps_are_refused():
    wider = record((1, 2, 3))
    folder = holding(reconcile(holding(record()), growing(record(), wider)).record, finished=False)
    assert not reconcile(folder, Request(wider)).clear
    folder.manifests[Shard(2, 2)] = Manifest(wider, {}, [own_hash(wider)])
    with pytest.raises(jl.InputError, match="by other steps"):
        reconcile(folder, Request(wider))


@pytest.mark.parametrize("decide", [reconcile, reconcile_merged])
@pytest.mark.parametrize("batches", [True, False])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"root_seed": 1}, "different experiment: root_seed is 0 there, and 1 here"),
        ({"zeta": [0, 0.5]}, "different experiment: zeta"),
        ({"noises": [1]}, "different experiment: agents is"),
        ({"kind": "mine:Other"}, r"different experiment: agents.a\(1\).type is"),
        ({"model": {"type": "other", "parameters": {}}}, "different experiment: model"),
        ({"switches": True}, "switches is false there"),
        ({"seeds": 4}, "5 seeds, more than the 4"),
        ({"episodes": 50}, "100 episodes, more than the 50"),
    ],
)
def test_other_results_are_refused_or_overwritten(decide, batches, changes, message):
    folder = holding(record()) if batches else Folder(PATH, results=record())
    with pytest.raises(jl.InputError, match=f"{message}.*--overwrite"):
        decide(folder, Request(record(**changes)))
    agenda = decide(folder, Request(record(**changes), overwrite=True))
    assert (agenda.clear, agenda.record, list(agenda.pieces)) == (True, record(**changes), [])


def test_a_refusal_shows_where_long_lists_differ():
    zetas = [n / 64 for n in range(40)]
    with pytest.raises(jl.InputError, match=r"0\.46875, .* there, .* 0\.99, .* here"):
        reconcile(
            holding(record(zeta=zetas)), Request(record(zeta=[*zetas[:30], 0.99, *zetas[31:]]))
        )


@pytest.mark.parametrize("changes", [{}, {"seeds": 6}, {"episodes": 200}])
def test_overwriting_keeps_nothing_of_a_finished_sweep(changes):
    folder = holding(record(), kinds=("results", "final"))
    agenda = reconcile(folder, Request(record(**changes), overwrite=True))
    assert (agenda.clear, agenda.pieces, agenda.keep_states) == (True, [], False)


@pytest.mark.parametrize("results", [None, record(seeds=3), record([1])])
def test_overwriting_spares_an_unfinished_sweep(results):
    folder = holding(record(), range(12))
    folder.results = results
    agenda = reconcile(folder, growing(record([1]), record(), overwrite=True))
    assert not agenda.clear
    assert todo(agenda) == [[range(12, 20)]]


def test_an_unfinished_sweep_owns_its_folder():
    with pytest.raises(jl.InputError, match="root_seed is 0 there"):
        reconcile(holding(record(), kinds=(), finished=False), Request(record(root_seed=1)))


@pytest.mark.parametrize("finished", [True, False])
def test_more_episodes_need_states_and_anytime_agents(finished):
    longer = Request(record(episodes=200))
    with pytest.raises(jl.InputError, match="100 episodes, but not the final states"):
        reconcile(holding(record(), finished=finished), longer)
    folder = holding(record(), kinds=("results", "final"), finished=finished)
    with pytest.raises(jl.InputError, match="agent 'b' cannot go on"):
        reconcile(folder, longer._replace(fixed_length=["b"]))
    agenda = reconcile(folder, longer)
    assert (agenda.pieces, agenda.keep_states, agenda.extends) == (folder.pieces, True, True)
    assert todo(agenda) == [[range(20)]]


def test_pauses_of_a_shorter_sweep_serve_only_anytime_agents():
    folder = holding(record(), kinds=["paused"], finished=False)
    assert not reconcile(folder, Request(record(episodes=200), fixed_length=["b"])).extends
    assert not reconcile(folder, Request(record(episodes=50))).pieces


def test_runs_without_final_states_are_played_again_once_those_are_kept():
    folder = holding(record())
    assert todo(reconcile(folder, Request(record(), keep_states=True))) == [[range(20)]]
    folder.pieces += holding(record(), range(8), ["final"]).pieces
    assert todo(reconcile(folder, Request(record()))) == [[range(8, 20)]]


def test_batches_that_no_manifest_vouches_for_are_not_used():
    folder = Folder(PATH, pieces=holding(record(root_seed=1)).pieces)
    assert todo(reconcile(folder, Request(record()))) == [[range(20)]]


def test_what_is_unreadable_or_a_strangers_is_in_the_way():
    for folder, message in (
        (Folder(PATH, unreadable={"manifests": "It is damaged."}), "It is damaged. Choose"),
        (Folder(PATH, stamps={PATH / "summary.csv": (1, 2, 3)}), "summary.csv that is not from"),
    ):
        with pytest.raises(jl.InputError, match=message):
            reconcile(folder, Request(record()))
        assert reconcile(folder, Request(record(), overwrite=True)).clear


@pytest.mark.parametrize("finished", [True, False])
def test_runs_that_a_correction_changes_are_set_aside(finished):
    old, new = record(kind="PhasedElimination", jaxlinrl="0.2.0"), record(kind="PhasedElimination")
    folder = holding(old, finished=finished)
    agenda = reconcile(folder, Request(new))
    assert (agenda.outdated, todo(agenda)) == (folder.pieces, [[range(20)]])
    assert "version 0.2 took very short features for 0" in agenda.warning
    assert agenda.results_kept_as == ("results-0.2.nc" if finished else None)
    assert reconcile_merged(folder, Request(new)).results_kept_as == agenda.results_kept_as
    assert reconcile_merged(folder, Request(old)).results_kept_as is None


spans = st.tuples(st.integers(0, 30), st.integers(0, 10)).map(lambda p: range(p[0], p[0] + p[1]))


@given(spans, st.lists(spans, max_size=6))
def test_uncovered_is_the_set_difference(runs, covered):
    left = [run for gap in uncovered(runs, covered) for run in gap]
    assert left == sorted(set(runs).difference(*covered))
