"""An approximate solver for ELEANOR's planning program, which is not convex."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.loops import put, take, when
from jaxlinrl._base.numerics import as_real, cast_floats, first_max, is_traced, real
from jaxlinrl._base.types import Shape
from jaxlinrl.kernels.optimism.algebra import apply, candidate, direction, norm, product
from jaxlinrl.kernels.optimism.bounded_search import group_count, search_within_bounds
from jaxlinrl.kernels.optimism.free_search import candidate_count, search_freely
from jaxlinrl.kernels.optimism.program import OptimisticPlan, PlanningProgram
from jaxlinrl.kernels.ridge import RidgeFit

STARTS, STEPS, MOST_EFFORT = 32, 16, 1_000_000


@jax.jit(static_argnames=("starts", "steps"))
def solved_program(
    program: PlanningProgram, episode: Array, starts: int, steps: int
) -> OptimisticPlan:
    """The best plan that is found from starts that change with `episode`."""
    horizon, dim, _ = program.roots.shape
    bounded = program.ball is not None or program.box is not None
    # With one stage the program is convex for each action, so one start for each is enough.
    count = max(starts // 2, 1) if horizon > 1 else min(starts, len(program.first))
    if starts > STARTS:  # a search holds about eight copies of each candidate's arrays
        dilation = bounded * (horizon * dim) ** 2 // group_count(horizon, dim)
        many = candidate_count(starts, horizon) if horizon > 1 else count
        numbers = 8 * (many * (program.features.shape[1] + 4 * horizon * dim) + count * dilation)
        check_model_size(f"ELEANOR's search from {starts:,} starts", numbers, "Use fewer starts")
    whitened = product(program.roots, 0, program.first.T, True)
    bonuses = program.radii[0] * norm(whitened)[0]
    if horizon == 1:
        offsets = jnp.zeros((1, dim), real())
        q = bonuses + apply(program.first, program.fit(jnp.int32(0), jnp.zeros(0, real())))
    else:
        offsets, q = search_freely(program, bonuses, episode, starts, steps)
    offsets = put(offsets, program.radii[0] * candidate(direction(whitened), first_max(q)[1]), 0)
    backed = program.back_up(offsets)
    plan = OptimisticPlan(backed.weights, backed.q.max(), jnp.bool(True))

    def search_again(_: OptimisticPlan) -> OptimisticPlan:
        return search_within_bounds(program, offsets, q, count, steps)

    return when(~program.contains(plan.weights), search_again, plan) if bounded else plan


def _shaped(name: str, value: ArrayLike, *shapes: Shape) -> Array:
    """`value`, which must have one of these shapes, broadcast to the last."""
    if np.shape(value) not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise InputError(f"{name} must have shape {wanted}, not {np.shape(value)}.")
    return jnp.broadcast_to(as_real(value), shapes[-1])


def optimistic_plan(
    features: ArrayLike,
    start: ArrayLike,
    fits: RidgeFit,
    radii: ArrayLike,
    *,
    ball: ArrayLike | None = None,
    box: ArrayLike | None = None,
    starts: int = STARTS,
    steps: int = STEPS,
) -> OptimisticPlan:
    """ELEANOR's planning program (Zanette et al. 2020, Definition 2), solved approximately.

    It maximises max_a φ₁(s₁, a)ᵀθ̄₁ over ‖θ̄_t − θ̂_t‖_Σ ≤ radius_t and θ̄_t ∈ B_t, where θ̂_t is the
    ridge fit to r + max_a φ_{t+1}(s', a)ᵀθ̄_{t+1}, and Σ is that fit's Gram matrix.

    Projected gradient ascent from several starts first solves the program without B_t. Only if
    that plan leaves B_t does a longer search follow. The result depends on the arguments alone;
    the starts change with the number of samples. The cost is linear in S.

    Args:
        features: `[H, S, A, d]`, or `[1, S, A, d]` if they are the same at every stage.
        start: s₁, the index of one of those S states.
        fits: The stages' regressions, stacked `[H]`.
        radii: `[H]`, or one for all stages. They must not be negative.
        ball: B_t's bounds on ‖θ̄_t‖, `[H]` or one for all stages, or None for none.
        box: D, B_t's bound on every |φᵀθ̄_t|, or None for none.
        starts: How many starting points to try at once: three times that at H = 3, and four times
            beyond. Static under `jit`, as is `steps`.
        steps: Half of the most steps from each. A search that stops gaining ends early.

    Returns:
        An `OptimisticPlan`. It may miss the optimum, but if it is called feasible, it is.

    Raises:
        InputError: If the shapes do not fit each other, or the effort is out of range.

    Examples:
        With no data, one feature and λ = 1, the plan gains the whole radius:

        >>> fits = jax.tree.map(lambda leaf: leaf[None], jl.kernels.ridge_init(1, 0, ridge=1.0))
        >>> float(jl.kernels.optimistic_plan(np.ones((1, 1, 1, 1)), 0, fits, radii=2.0).value)
        2.0
    """
    phi, fits = as_real(features), cast_floats(fits)
    roots, coefficients = fits.root.value, fits.coefficients.value
    if roots.ndim != 3:
        raise InputError("fits must be stacked along one leading axis of stages, even if H is 1.")
    horizon, rows, dim = coefficients.shape
    if phi.ndim != 4 or len(phi) not in (1, horizon) or phi.shape[3] != dim or phi.size == 0:
        raise InputError(f"features must be ({horizon} or 1, S, A, {dim}) here, not {phi.shape}.")
    states = phi.shape[1]
    if horizon > 1 and rows != states + 1:
        raise InputError(f"fits are for {rows - 1} states: use ridge_init(states={states}).")
    _shaped("start", start, ())
    if is_traced(start):
        mend = "start must be a state's number"
        chex.assert_type(start, int, custom_message=mend, exception_type=InputError)
    else:
        whole_number("start", np.asarray(start).item(), 0, states - 1)
    program = PlanningProgram(
        features=phi.reshape(len(phi), -1, dim),
        first=take(phi, 0, start),
        roots=roots,
        coefficients=coefficients if horizon > 1 else coefficients[:, -1:],
        radii=_shaped("radii", radii, (), (1,), (horizon,)),
        ball=None if ball is None else _shaped("ball", ball, (), (1,), (horizon,)),
        box=None if box is None else _shaped("box", box, ()),
    )
    starts = whole_number("starts", starts, most=MOST_EFFORT)
    steps = whole_number("steps", steps, most=MOST_EFFORT)
    episode = jnp.asarray(fits.samples, jnp.int32).max()
    return OptimisticPlan(*solved_program(program, episode, starts, steps))
