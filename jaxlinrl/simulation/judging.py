"""The exact regret of one policy after another, for a run alone on lists of successors.

A policy is followed forward from the start, through only the states that it can reach. Where those
are many, its losses are found backward in all states, from the last stage whose actions differ from
those of the last policy that was judged so.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.hints import kept
from jaxlinrl._base.loops import at_stage, counted, forward, gathered, put, rarely, take
from jaxlinrl._base.numerics import as_real, real
from jaxlinrl._base.types import Index
from jaxlinrl._base.worklists import Queue
from jaxlinrl.agents.protocol import Episode
from jaxlinrl.simulation.world import Policy, World

# Following a state forward costs about as much as this many in a backward pass.
_FOLLOWED_SHARE = 12
_MOST_UNROLLED = 4
# Changed actions are looked for in tiles of as many states as a word has bits.
_TILE = 32

_Triple = tuple[Array, Array, Array]
_Front = tuple[Queue, Array, Array]
"""The states that a policy reaches at a stage, their masses `[2, S]`, and the loss so far."""


class Induced(NamedTuple):
    """The Markov chain of one policy, laid out for a backward pass."""

    actions: Array
    """`[H, S]`."""
    gaps: Array
    successors: Array
    """`[H, B, S]`."""
    chances: Array
    losses: Array
    """`[H + 1, S]`, V* − V^π."""

    @classmethod
    def empty(cls, world: World) -> "Induced":
        """That of the action −1, whose gap is NaN."""
        horizon, states = world.values.shape
        shape = horizon, world.lists.successors.shape[-1], states
        lists = jnp.zeros(shape, np.min_scalar_type(states)), jnp.zeros(shape, real())
        losses = jnp.full((horizon + 1, states), jnp.nan, real()).at[-1].set(0)
        return cls(jnp.full((horizon, states), -1, jnp.int32), losses[:-1], *lists, losses)

    def under(self, world: World, actions: Array) -> "Induced":
        """That of another policy."""
        horizon, states = actions.shape
        differs = jnp.pad(actions != self.actions, ((0, 0), (0, -states % _TILE)))
        bits = np.uint32(1) << np.arange(_TILE, dtype=np.uint32)
        tiles = kept(
            kept(jnp.where(differs.reshape(-1, _TILE), bits[None], 0)).sum(1, dtype=jnp.uint32)
        )
        across = jnp.int32(len(tiles) // horizon)

        def look(tile: Array, carry: tuple[Induced, Array]) -> tuple[Induced, Array]:
            stage, first = lax.div(tile, across), lax.rem(tile, across) * _TILE

            def change(carry: tuple[Array, Induced]) -> tuple[Array, Induced]:
                left, chain = carry  # its lowest bit is the next state's
                s = first + jnp.int32(lax.population_count(~left & (left - 1)))
                return left & (left - 1), chain._with(world, stage, s, take(actions, stage, s))

            changed = take(tiles, tile)
            chain = lax.while_loop(lambda carry: carry[0] > 0, change, (changed, carry[0]))[1]
            return chain, jnp.where(changed > 0, stage + 1, carry[1])

        chain, stale = forward(len(tiles), look, (self, jnp.int32(0)))

        def step(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            gaps, successors, chances = take(chain[1:4], stage := stale - 1 - done)
            own = kept(gaps + (chances * gathered(carry[1], successors)).sum(0))
            return put(carry[0], own, stage), own

        last = chain.losses, kept(take(chain.losses, stale))
        return chain._replace(losses=counted(stale, step, last)[0])

    def _with(self, world: World, stage: Array, s: Array, a: Array) -> "Induced":
        corner = [jnp.uint32(each) for each in (stage, 0, s)]
        lists = (at_stage(array, stage, s, a)[None, :, None] for array in world.lists)
        successors, chances = (
            lax.dynamic_update_slice(old, new.astype(old.dtype), corner)
            for old, new in zip(self[2:4], lists, strict=True)
        )
        actions, gaps = put(self[:2], (a, world.gap(stage, s, a)), stage, s)
        return Induced(actions, gaps, successors, chances, self.losses)


class Judged(NamedTuple):
    """What is known of the present policy's regret."""

    chain: Induced
    """Of the last policy that was judged backward."""
    current: Array
    """Whether that is the present policy."""
    start: Array
    """The last start from which the present one was followed, or −1."""
    loss: Array
    """Its V* − V^π there."""
    followed: Array
    """How many states it has been followed through."""

    @classmethod
    def empty(cls, world: World) -> "Judged":
        return cls(Induced.empty(world), jnp.bool(False), jnp.int32(-1), as_real(0), jnp.int32(0))

    def anew(self) -> "Judged":
        """For another policy."""
        return self._replace(current=jnp.bool(False), start=jnp.int32(-1), followed=jnp.int32(0))

    def regret(
        self, world: World, policy: Policy, table: Callable[[], Array], episode: Episode
    ) -> tuple["Judged", Array]:
        """The present policy's from the start of its episode. `table()` gives all its actions."""
        start, (along, certain) = episode.states[0], world.along(episode)

        def follow(old: _Triple) -> _Triple:
            loss, count, done = _followed(world, policy, start)
            return jnp.where(done, start, -1), loss, old[2] + count

        cheap = self.followed < self.chain.actions.size // _FOLLOWED_SHARE
        new = ~certain & ~self.current & (self.start != start)
        known, loss, followed = rarely(new & cheap, follow, self[2:])
        current = self.current | (~certain & (known != start))
        chain = rarely(current & ~self.current, lambda old: old.under(world, table()), self.chain)
        regret = jnp.where(certain, along, jnp.where(current, take(chain.losses, 0, start), loss))
        return Judged(chain, current, known, loss, followed), regret


def _followed(world: World, policy: Policy, start: Array) -> _Triple:
    """The expected sum of gaps, the states met, and whether they were few enough to finish."""
    (horizon, states), width = world.values.shape, world.lists.successors.shape[-1]

    def step(carry: tuple[Array, Array, _Front]) -> tuple[Array, Array, _Front]:
        stage, count, (queue, masses, total) = carry

        def visit(place: Array, carry: _Front) -> _Front:
            queue, masses, total = carry
            s = kept(take(queue.states, stage & 1, place))
            a, mass = kept(policy(stage, s)), kept(take(masses, stage & 1, s))

            def hand_on(slot: Index, carry: tuple[Queue, Array]) -> tuple[Queue, Array]:
                following, chance = (at_stage(array, stage, s, a, slot) for array in world.lists)
                queue, masses = carry[0].push(stage + 1, following, chance > 0), carry[1]
                fresh = queue.length > carry[0].length
                old = jnp.where(fresh, 0, take(masses, ~stage & 1, following))
                return queue, put(masses, kept(old + mass * chance), ~stage & 1, following)

            total += mass * world.gap(stage, s, a)
            if width > _MOST_UNROLLED:
                return *forward(width, hand_on, (queue, masses)), total
            for slot in range(width):
                queue, masses = hand_on(slot, (queue, masses))
            return queue, masses, total

        emptied = queue._replace(length=jnp.int32(0)), masses, total
        after = counted(queue.length, visit, emptied)
        return stage + 1, count + queue.length, after

    def goes_on(carry: tuple[Array, Array, _Front]) -> Array:
        return (carry[0] < horizon) & (carry[2][0].length <= states // _FOLLOWED_SHARE)

    zero, masses = jnp.int32(0), put(jnp.zeros((2, states), real()), 1, 0, start)
    first = zero, zero, (Queue.empty(states).push(zero, start), masses, as_real(0))
    stage, count, (_, _, total) = lax.while_loop(goes_on, step, first)
    return total, count, stage == horizon
