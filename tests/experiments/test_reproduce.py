import contextlib
import dataclasses
import re
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from jaxlinrl import InputError, envs, load
from jaxlinrl.agents import ONLINE
from jaxlinrl.cli import app
from jaxlinrl.experiments import STUDIES
from jaxlinrl.experiments.running import resolve, run_sweeps
from jaxlinrl.experiments.study import Study, merged
from jaxlinrl.sweeps.spec.settings import expand

DOCS = Path(__file__).parents[2] / "docs"
BANDITS = envs.LinearSpace(states=2, actions=3, horizon=1, dim=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_every_shipped_sweep_resolves_and_quick_is_smaller(name):
    work = []
    for full in (False, True):
        tables, _ = STUDIES[name].tables(full)
        resolved = [resolve(table) for table in tables.values()]
        work.append(sum(len(expand(a["agents"])) * a["seeds"] * a["episodes"] for a in resolved))
    assert 0 < work[0] < work[1]


def test_a_hard_instance_is_made_for_its_sweeps_length():
    tables, _ = STUDIES["linucb"].tables(full=True)
    assert resolve(tables["ball-100"])["model"].episodes == 100


def test_the_ranking_has_every_agent_with_equal_tuning():
    tables, _ = STUDIES["ranking"].tables(full=True)
    agents = resolve(tables["arms"])["agents"]
    assert {type(grid.settings[0][1]) for grid in agents.values()} == set(ONLINE.values())
    assert len({len(grid.settings) for name, grid in agents.items() if name != "uniform"}) == 1


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_the_docs_state_every_rule(study):
    page = " ".join((DOCS / "claims.md").read_text("utf-8").split())
    assert f"jaxlinrl reproduce {study.name} --full" in page
    assert (DOCS / "figures" / f"{study.name}.png").stat().st_size < 200_000
    for claim in study.claims:
        assert claim.statement in page
        assert claim.rule in page


def test_a_mistyped_name_stops_before_any_work(tmp_path):
    result = CliRunner().invoke(app, ["reproduce", "poster", "gapmap", "--out", str(tmp_path)])
    assert isinstance(result.exception, InputError)
    assert "Did you mean 'gap-map'" in str(result.exception)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_tiny_experiment_from_end_to_end(tmp_path, monkeypatch):
    class Tiny(Study):
        def tables(self, full):
            """Every sweep has one shape, so that they share two programs."""
            first, later = super().tables(full)
            first["search-both"]["zeta"] = 0.5
            small = {"seeds": 4, "episodes": 50, "model": {"misspecify": "both", "horizon": 2}}
            grid = {"agents": {"cert": {"gamma": [0.1], "ridge": [0.01]}}}
            names = "search-both", "exact", "exact-bandit"
            sweeps = {name: merged(first[name], small | grid) for name in names}
            return sweeps, later | small

    study = STUDIES["certificate"]
    fields = {field.name: getattr(study, field.name) for field in dataclasses.fields(study)}
    monkeypatch.setitem(STUDIES, "certificate", Tiny(**fields))
    result = CliRunner().invoke(app, ["reproduce", "4", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.exception
    folder = tmp_path / "quick" / "certificate"
    verdicts = pd.read_csv(folder / "verdicts.csv")["verdict"].str.upper().tolist()
    assert re.findall(r"^  ([A-Z ]+):", result.stdout, re.MULTILINE) == verdicts
    assert len(verdicts) == len(study.claims)
    assert (folder / "certificate.png").read_bytes()[1:4] == b"PNG"
    assert (folder / "certificate.pdf").read_bytes()[1:4] == b"PDF"
    summary = pd.read_csv(folder / "summary.csv").set_index(["sweep", "agent"])
    with load(folder / "sweeps" / "helps-1") as data:
        mean = data["regret"].sel(agent="with", episode=50).mean().item()
    assert summary.loc[("helps-1", "with"), "mean"] == pytest.approx(mean)


@pytest.mark.slow
def test_a_studys_search_gives_its_model_to_the_sweeps_that_ask(tmp_path):
    agent = {"type": "Uniform"}

    class Tiny(Study):
        def search(self, full):
            changes = {"generations": 2, "population": 16, "seeds": 32, "episodes": 40}
            changes["space"] = f"{__name__}:BANDITS"
            return super().search(full) | changes | {"agent": agent, "versus": agent}

        def tables(self, full):
            return {"found-a": {"agents": {"a": agent}, "seeds": 32, "episodes": 40}}, {}

    study = Tiny("worst-case", "", (), None)
    results = run_sweeps(study, False, tmp_path, False, lambda _: contextlib.nullcontext())
    with load(tmp_path / "search") as data:
        assert (results["found-a"]["regret"].values[0] == data["regret"].values[0]).all()
