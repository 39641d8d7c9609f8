"""Arrays in other layouts, with unavailable actions, without transitions, or discounted."""

import io
import re

import jax
import mdptoolbox.example
import mdptoolbox.mdp
import numpy as np
import pytest
from scipy import sparse

from jaxlinrl import InputError, envs
from jaxlinrl.config.catalog import make_model
from tests.envs.models import assert_same_model, first_values, optimal_q, random_arrays, tables

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# Two states. Action 0 stays, and action 1 swaps them, or in RESET goes to state 0.
ONE_HOT, PAY = envs.one_hot_features(2, 2), np.array([[0.25, 0], [1, 0]])
SWAP, RESET = np.eye(2)[[[0, 1], [1, 0]]], np.eye(2)[[[0, 0], [1, 0]]]
BY_ACTION = RESET.transpose(1, 0, 2)
ON_STAYING = np.einsum("s,a,t->sat", [0, 1], [1, 0], [0, 1])
FEATURES, TRANSITIONS, REWARDS = random_arrays(0)
ONE_FULL_ROW = sparse.eye_array(10**5, 1) @ sparse.csr_array(np.full((1, 10**5), 1e-5))


def toolbox_example(name, *sizes, **options):
    np.random.seed(0)
    return getattr(mdptoolbox.example, name)(*sizes, **options)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("discount", [1, 0.9])
@pytest.mark.parametrize(
    "example",
    [
        toolbox_example("small"),
        toolbox_example("forest"),
        toolbox_example("forest", 2),
        toolbox_example("forest", 7, is_sparse=True),
        toolbox_example("rand", 4, 4),
        toolbox_example("rand", 6, 3),
        toolbox_example("rand", 6, 3, is_sparse=True),
    ],
)
def test_values_agree_with_pymdptoolbox_on_its_own_examples(example, discount):
    mdp = envs.from_toolbox(*example, horizon=6, discount=discount)
    solver = mdptoolbox.mdp.FiniteHorizon(*example, discount, 6)
    solver.run()
    weights = discount ** np.arange(6.0)[:, None]
    np.testing.assert_allclose(optimal_q(mdp).max(-1), weights * solver.V.T[:6], atol=1e-12)


def objects(parts):
    array = np.empty(len(parts), object)
    for index, part in enumerate(parts):
        array[index] = part
    return array


@pytest.mark.parametrize("pack", [list, tuple, objects])
@pytest.mark.parametrize(
    "matrix", [np.array, np.ndarray.tolist, sparse.csr_matrix, sparse.coo_array]
)
def test_toolbox_matrices_may_be_of_any_kind(pack, matrix):
    moves = pack([matrix(each) for each in BY_ACTION])
    assert first_values(envs.from_toolbox(moves, matrix(PAY), 4)) == [1, 4]
    assert first_values(envs.from_toolbox(moves, [0, 1], 4)) == [0, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TRANSITIONS, REWARDS, 2), "If it is [S, A, S], use envs.from_arrays"),
        ((TRANSITIONS.transpose(0, 2, 1), REWARDS, 2), "pass P.transpose(2, 0, 1)"),
        ((TRANSITIONS.transpose(1, 0, 2), REWARDS.T, 2), "as in P, not [2, 3]. R.T would fit."),
        ((TRANSITIONS.transpose(1, 0, 2), TRANSITIONS, 2), "R.transpose(1, 0, 2) would fit"),
        ((BY_ACTION, [0, 1, 2], 2), "R must have shape [S], [S, A] or"),
        ((BY_ACTION, PAY), "as in horizon=10"),
        ((BY_ACTION, PAY, 2, FEATURES), "features must have shape [2, 2, d]"),
        ((BY_ACTION / 2, PAY, 2), "An index here is a state, then an action"),
        (([np.eye(2), np.eye(3)], PAY, 2), "differ in length"),
        (([ONE_FULL_ROW], np.zeros(10**5), 2), "would need 80.0 GB"),
    ],
)
def test_a_toolbox_error_names_what_would_fit(arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        envs.from_toolbox(*arguments)


def test_transitions_that_read_two_ways_are_refused():
    with pytest.raises(InputError, match='pass transition_axes="SAS" or transition_axes="ASS"'):
        envs.from_arrays(ONE_HOT, BY_ACTION, PAY, 4)
    with pytest.raises(InputError, match='transition_axes="ASS"'):
        jax.eval_shape(lambda moves: envs.from_arrays(ONE_HOT, moves, PAY, 4), SWAP)
    ring = np.eye(3)[np.add.outer(range(3), range(3)) % 3]
    with pytest.raises(InputError, match='transition_axes="SSA"'):
        envs.from_arrays(np.ones((3, 3, 1)), ring, [0, 0, 1], 4)
    assert first_values(envs.from_arrays(ONE_HOT, BY_ACTION, PAY, 4, transition_axes="ASS")) == [
        1,
        4,
    ]
    assert first_values(envs.from_arrays(ONE_HOT, RESET, PAY, 4, transition_axes="SAS")) == [1, 4]
    assert first_values(envs.from_arrays(ONE_HOT, SWAP, PAY, 4)) == [3, 4]


def test_rewards_that_read_two_ways_are_refused():
    with pytest.raises(InputError, match='reward_axes="HSA" or reward_axes="SAS"'):
        envs.from_arrays(ONE_HOT, SWAP, ON_STAYING, 2)
    assert first_values(envs.from_arrays(ONE_HOT, SWAP, ON_STAYING, 2, reward_axes="SAS")) == [1, 2]
    assert first_values(envs.from_arrays(ONE_HOT, SWAP, ON_STAYING, reward_axes="HSA")) == [1, 1]
    with pytest.raises(InputError, match='reward_axes="SAS" or reward_axes="ASS"'):
        envs.from_arrays(ONE_HOT, SWAP, ON_STAYING, 4)


@pytest.mark.parametrize("stages", [(), (4,)])
@pytest.mark.parametrize(("axes", "order"), [(None, "sat"), ("ASS", "ast"), ("[S, S, A]", "sta")])
def test_rewards_by_transition_are_averaged(axes, order, stages):
    moves = random_arrays(1, stages=stages)[1]
    pay = np.random.default_rng(2).random(moves.shape)
    expected = envs.from_arrays(FEATURES, moves, (moves * pay).sum(-1), 4)
    given = (np.einsum(f"...sat->...{order}", array) for array in (moves, pay))
    assert_same_model(envs.from_arrays(FEATURES, *given, 4, transition_axes=axes), expected, 1e-15)


def test_rewards_by_state_and_of_impossible_transitions():
    assert first_values(envs.from_arrays(ONE_HOT, SWAP, [0, 1], 4)) == [3, 4]
    pay = np.where(SWAP > 0, ON_STAYING, np.nan)
    assert first_values(envs.from_arrays(ONE_HOT, SWAP, pay, 2, reward_axes="SAS")) == [1, 2]


def test_a_file_says_its_layout_or_is_told_it(tmp_path):
    arrays = {"features": ONE_HOT, "transitions": BY_ACTION, "rewards": ON_STAYING, "horizon": 2}
    axes = {"transition_axes": "ASS", "reward_axes": "SAS"}
    np.savez(tmp_path / "says.npz", **arrays, **axes)
    np.savez(tmp_path / "told.npz", **arrays)
    mdp = envs.load_model(tmp_path / "says.npz")
    assert first_values(mdp) == [0, 2]
    assert_same_model(make_model(str(tmp_path / "told.npz"), axes), mdp)
    envs.save_model(mdp, stream := io.BytesIO())
    assert_same_model(envs.load_model(stream), mdp)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": TRANSITIONS.transpose(1, 0, 2)}, "order of axes, pass transition_axes="),
        ({"rewards": REWARDS.T}, "order of axes, pass reward_axes="),
        ({"transitions": [sparse.eye_array(3)] * 2}, "envs.from_toolbox"),
        ({"reward_axes": "SAA"}, "Unknown reward_axes 'SAA'"),
        ({"reward_axes": "SAS"}, "rewards must have shape [3, 2, 3]"),
        ({"rewards": np.ma.masked_less(REWARDS, 0.5)}, "rewards has masked entries"),
        ({"rewards": None}, "pass them as rewards="),
        ({"transitions": None}, "leave out horizon=2, or give transitions"),
        ({"transitions": 0 * TRANSITIONS}, "no state has an action"),
        ({"transitions": TRANSITIONS * [[[1]], [[0]], [[1]]]}, "state 1 leads nowhere"),
        ({"rewards": [0, -np.inf, 0]}, "every action of state 1 pays -inf"),
        ({"discount": 0}, "discount must be one number above 0"),
        ({"discount": "0.9"}, "discount must hold real numbers"),
        ({"discount": 0.9, "horizon": 10**9}, "Use fewer stages"),
    ],
)
def test_an_error_names_what_would_fit(change, message):
    good = {"features": FEATURES, "transitions": TRANSITIONS, "rewards": REWARDS, "horizon": 2}
    with pytest.raises(InputError, match=re.escape(message)):
        envs.from_arrays(**good | change)


@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize("mark", ["reward", "row"])
def test_an_unavailable_action_is_a_copy_of_the_first(mark, factored):
    def make(features, moves, pay, noise):
        if factored:
            return envs.from_factors(features, moves, np.eye(2), pay, 4, reward_noise=noise)
        return envs.from_arrays(features, moves, pay, 4, reward_noise=noise, transition_axes="SAS")

    given = [ONE_HOT.copy(), SWAP.copy(), PAY - 2, np.array([[1.0, 2], [3, 4]])]
    copied = [array.copy() for array in given]
    for array in copied:
        array[1, 1] = array[1, 0]
    given[0][1, 1] = np.nan
    given[2 if mark == "reward" else 1][1, 1] = -np.inf if mark == "reward" else 0
    with pytest.warns(UserWarning, match="repeat their first one: 1"):
        assert_same_model(make(*given), make(*copied))


def test_an_action_may_be_unavailable_at_one_stage_and_a_state_may_have_none():
    moves, pay = TRANSITIONS * [[[1]], [[1]], [[0]]], np.stack([REWARDS * [[1], [1], [0]]] * 2)
    pay[1, 0, 0] = -np.inf
    with pytest.warns(UserWarning, match="first one: 0|absorb, with no reward: 2") as caught:
        _, moves, pay = tables(envs.from_arrays(FEATURES, moves, pay))
    assert len(caught) == 2
    np.testing.assert_array_equal(moves[:, 0, 0], TRANSITIONS[0])
    np.testing.assert_array_equal(pay[:, 0, 0], REWARDS[0])
    np.testing.assert_array_equal(moves[:, 2, :, 2], 1)


@pytest.mark.parametrize("other", [0, 0.25 - 2e-9])
def test_rescaling_that_would_erase_a_gap_is_refused(other):
    pay = np.array([[0.25, other, -1e9], [0.5, 0.25, 0]])
    with pytest.raises(InputError, match=r"would count as no regret.*make it -inf"):
        envs.rescale_rewards(envs.from_arrays(np.ones((2, 3, 1)), rewards=pay))
    pay[0, 2] = -99.5
    scaled = envs.rescale_rewards(envs.from_arrays(np.ones((2, 3, 1)), rewards=pay))
    np.testing.assert_allclose(optimal_q(scaled)[0, 1], [1, 0.9975, 0.995])


def aligned(array):
    """A copy at an address that JAX would share, and not copy from."""
    array = np.asarray(array)
    block = np.zeros(array.nbytes + 64, np.uint8)
    start = -block.ctypes.data % 64
    copy = block[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    ("make", "arrays"),
    [
        (envs.from_arrays, (FEATURES, TRANSITIONS[None], REWARDS, None, [1.0, 0, 0], REWARDS)),
        (lambda x, r: envs.from_arrays(x, rewards=r), (FEATURES[0], REWARDS[0])),
        (lambda *x: envs.from_toolbox(x[0], x[1], 2, x[2]), (BY_ACTION, PAY, ONE_HOT / 2 + 0.1)),
        (lambda x: envs.with_features(envs.from_toolbox(BY_ACTION, PAY, 2), x), (SWAP / 2 + 0.1,)),
        (lambda x, s: envs.from_gymnasium([[[(1, 0, 1, 0)]]], 2, x, s), ([[[0.5]]], [1.0])),
        (
            lambda x, a, j, z: envs.from_factors(x, x, a, PAY, 2, jumps=j, zeta=z),
            (RESET / 2 + 0.25, np.eye(2), np.eye(2, dtype=np.int32), 0.5),
        ),
    ],
)
def test_a_model_shares_no_memory_with_its_arrays(make, arrays):
    given = [None if array is None else aligned(array) for array in arrays]
    mdp, expected = jax.block_until_ready(make(*given)), make(*arrays)
    for array in given:
        if array is not None:
            array[...] = 0
    assert_same_model(mdp, expected)


@pytest.mark.parametrize("contexts", [3, 100])
def test_a_bandit_needs_no_transitions(contexts):
    features, _, means = random_arrays(0, contexts)
    mdp = envs.from_arrays(features, rewards=means)
    assert (mdp.horizon, first_values(mdp)) == (1, means.max(1).tolist())
    arms = envs.from_arrays(features[0], rewards=means[0], reward_noise=[0.1, 0.2])
    assert_same_model(arms, envs.from_arrays(features[:1], None, means[:1], 1, [1], [[0.1, 0.2]]))


def test_rewards_by_transition_and_the_discount_may_be_traced():
    def make(pay, discount):
        return envs.from_arrays(FEATURES, TRANSITIONS, pay, 3, None, REWARDS, discount=discount)

    assert_same_model(jax.jit(make)(TRANSITIONS, 0.5), make(TRANSITIONS, 0.5), 1e-6)
