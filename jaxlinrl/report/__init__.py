"""Statistics, tables and figures from a results dataset.

Every function reads slices, so it also serves results that are larger than memory. Runs whose
`ok` is false are left out of every statistic, and counted beside it. If the results have the
dimension `model`, every table starts with a column `model`. Where regret is not exact, tables of
statistics have a column `of`, which names their quantity. So they do if every agent is an
`Offline`, whose regret is only its behaviour's: the default quantity is then `suboptimality`.
"""

from jaxlinrl.report.breaking import breaks
from jaxlinrl.report.figures.curves import plot_regret, regret_figure
from jaxlinrl.report.figures.drawing import save_figure
from jaxlinrl.report.figures.finals import plot_final, plot_heatmap, plot_phases
from jaxlinrl.report.figures.slacks import breaks_figure
from jaxlinrl.report.held_out import best_settings, tuned
from jaxlinrl.report.scoreboard import write_comparison
from jaxlinrl.report.statistics import curves, paired_differences, summary
from jaxlinrl.report.stops import stopping
from jaxlinrl.report.tables import write_runs, write_table

__all__ = [
    "best_settings",
    "breaks",
    "breaks_figure",
    "curves",
    "paired_differences",
    "plot_final",
    "plot_heatmap",
    "plot_phases",
    "plot_regret",
    "regret_figure",
    "save_figure",
    "stopping",
    "summary",
    "tuned",
    "write_comparison",
    "write_runs",
    "write_table",
]
