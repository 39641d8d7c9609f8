"""`verify`: a sweep that checks inequalities in every episode."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxlinrl._base.errors import InputError
from jaxlinrl.sweeps.entry import sweep
from jaxlinrl.sweeps.spec.experiment import Inequalities
from jaxlinrl.sweeps.spec.settings import Agents, ModelEntry

if TYPE_CHECKING:
    import xarray


def verify(
    agents: Agents,
    model: ModelEntry | Mapping[str, ModelEntry],
    inequalities: Inequalities,
    **options: Any,
) -> "xarray.Dataset | Any":
    """Check inequalities in every episode of a sweep's runs.

    An inequality is a function of a `Step` that gives its slack, as an array of any shape. An entry
    below 0 is a break, unless it ties with 0: within 10⁻⁹, or 10⁻⁵ in float32. Infinity claims
    nothing, and NaN is counted apart. A first axis of length H is taken for the stage. The
    function's attribute `delta`, if it has one, is the share of runs in which it may break.

    The runs are those of `sweep`, and `report.breaks` sums the results up.

    Args:
        agents: Agents by name, as in `sweep`. Each must show what every inequality reads.
        model: A model, a family or several, as in `sweep`.
        inequalities: One function, a list of up to 64, or a dict of them by name. `lemmas` has the
            papers' own.
        **options: Any other argument of `sweep`, such as `zeta`, `seeds`, `episodes` and `out`.

    Returns:
        The sweep's dataset, with these further variables, each `[agent, zeta, seed, inequality]`:

            - `broken`: whether it ever broke, and `broken_episodes`: in how many;
            - `first_episode` and `first_stage` of a break, or 0 and −1 where there is none.
              It is the earliest stage that breaks in that episode;
            - `slack`: the least of all, and `mean_slack`: the mean of each episode's least;
            - `tightness`: the largest value/bound that it gave `step.at_most`, or NaN;
            - `checked_episodes`: those in which it claimed anything, and `undefined_episodes`:
              those with an entry of NaN;
            - `allowed`: its δ.

    Raises:
        InputError: Where `sweep` would, or if an inequality fails, gives no slack, or reads what an
            agent does not show.

    Examples:
        Without a bonus, Q starts at 0, below Q*. With one, it stays above:

        >>> def optimism(step):
        ...     return step.agent["q"] - step.optimal.q
        >>> agents = {"lsvi": jl.grid(jl.agents.LSVIUCB(), beta=[0, 1])}
        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> checked = jl.verify(agents, arms, [optimism], seeds=2, episodes=100)
        >>> run = checked.sel(zeta=0, seed=0, inequality="optimism")
        >>> run["broken"].values.tolist(), run["slack"].values.round(2).tolist()
        ([True, False], [-0.75, 0.1])
    """
    if inequalities is None or (
        isinstance(inequalities, list | tuple | Mapping) and not inequalities
    ):
        raise InputError("There is nothing to verify: give an inequality, such as lemmas.optimism.")
    return sweep(agents, model, inequalities=inequalities, **options)
