"""A hint changes nothing by itself, and steers the path that reads it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlinrl._base import hints
from jaxlinrl._base.loops import at_most, rarely
from jaxlinrl.backends.mapping import over_runs
from jaxlinrl.backends.paths import Settings

NUMBERS = np.int32([3, 1, 9, 2])


def on_path(path, function):
    return jax.jit(jax.vmap(lambda number: over_runs(Settings(path, 1), function, number)))


def text(path, function):
    return on_path(path, function).lower(NUMBERS).as_text()


def every_hint(number):
    x = number.astype(float)
    return (
        hints.kept(x),
        hints.seldom(jnp.square)(x),
        hints.least_among_runs(number),
        hints.or_more(number, 5),
        hints.reorders(x),
        hints.worthwhile(number > 2, jnp.int32(0), 1),
    )


ALONE = [NUMBERS, NUMBERS**2, NUMBERS, [3, 1, 5, 2], [True] * 4, NUMBERS > 2]


def test_hints_are_trivial_eagerly_and_under_jit_and_vmap():
    first = [each[0] for each in ALONE]
    np.testing.assert_array_equal(every_hint(jnp.int32(3)), first)
    np.testing.assert_array_equal(jax.jit(every_hint)(NUMBERS[0]), first)
    np.testing.assert_array_equal(jax.vmap(every_hint)(NUMBERS), ALONE)
    table = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(jax.vmap(hints.kept, 1)(table), table.T)


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.grad])
def test_slopes_pass_through_hints(derivative):
    def cube(x):
        return jnp.where(hints.reorders(x), hints.kept(x) * hints.seldom(jnp.square)(x), 0)

    assert derivative(cube)(2.0) == 12


@pytest.mark.parametrize("path", ["0", "gpu"])
def test_runs_side_by_side_share_what_hints_allow(path):
    shared = [[1] * 4, [5] * 4, [path == "gpu"] * 4, [True] * 4]
    np.testing.assert_array_equal(on_path(path, every_hint)(NUMBERS), ALONE[:2] + shared)


def test_a_users_function_with_the_name_of_a_hint_is_no_hint():
    @jax.jit
    def least_among_runs(number):
        return number + 1

    assert on_path("0", least_among_runs)(NUMBERS).tolist() == [4, 2, 10, 3]


def test_only_a_cpu_stores_what_is_kept():
    stores = lambda path, f: text(path, lambda n: f(n + 1)).count("inlineable")  # noqa: E731
    assert stores("0", hints.kept) > stores("0", jnp.copy)
    assert stores("gpu", hints.kept) == 0


def test_a_gpu_unrolls_a_short_loop_that_a_cpu_may_leave_early():
    def count(number):
        return at_most(3, lambda i, _: i < number, lambda i, n: n + jnp.int32(i < number), number)

    for path in "0", "gpu":
        assert ("stablehlo.while" in text(path, count)) == (path == "0")
        assert on_path(path, count)(NUMBERS).tolist() == [6, 2, 12, 4]


@pytest.mark.parametrize(("mark", "native"), [(hints.seldom, True), (jax.jit, False)])
def test_large_work_that_is_seldom_done_leaves_the_rest_a_native_loop(mark, native):
    large = mark(lambda n: (n * jnp.arange(2**21, dtype=jnp.int32)).max())
    each = jax.vmap(lambda number: rarely(number > 5, large, number))
    assert ("xla_cpu_small_call" in text("1", lambda number: each(number[None]))) == native
