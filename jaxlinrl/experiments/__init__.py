"""The papers' claims as experiments, which `jaxlinrl reproduce` runs."""

from jaxlinrl.experiments import (
    certificate,
    constant_regret,
    eleanor,
    gap_map,
    linucb,
    poster,
    ranking,
)

STUDIES = {
    module.STUDY.name: module.STUDY
    for module in (poster, constant_regret, gap_map, certificate, eleanor, linucb, ranking)
}
