"""The sweep keeps the compile pool busy while it times. All times here are simulated."""

import pytest

from simulation import DONOR, PINS, Card, Simulation


def two_families(folder, mode="graph", **settings):
    card = Card(
        cost=lambda config, case, stack: 50 + abs(config["TILE"] - 77),
        space={"TILE": list(range(100))},
        families=("first", "second"),
        mode=mode,
        noise=0,
        **settings,
    )
    return Simulation(folder, card, PINS | {"any": DONOR})


def requested_after(card, job):
    """How many jobs had run when this one's binary was first asked for."""
    return card.compile_requested[job.family, job.case.id, job.key.config]


@pytest.mark.parametrize(("mode", "early"), [("graph", True), ("eager", False)])
def test_a_familys_next_step_compiles_while_another_family_is_timed(tmp_path, mode, early):
    card = two_families(tmp_path, mode).sweep().card
    jobs = [job for _, _, job in card.jobs]
    first_trial = next(n for n, job in enumerate(jobs) if job.stage == "coarse")
    handover = next(n for n in range(first_trial, len(jobs)) if jobs[n].family == "second")
    next_step = next(n for n in range(handover, len(jobs)) if jobs[n].family == "first")
    assert requested_after(card, jobs[next_step]) == (handover if early else next_step)


def test_the_sweep_starts_the_compiles_that_confirming_will_need(tmp_path):
    simulation = two_families(tmp_path).sweep()
    card, requested = simulation.card, set(simulation.card.compile_requested)
    simulation.confirm()
    claims = [job for _, _, job in card.jobs if (job.stage, job.family) == ("confirm", "first")]
    assert len({job.case.id for job in claims}) > len(PINS["shapes"])
    assert {(job.family, job.case.id, job.key.config) for job in claims} <= requested


@pytest.mark.parametrize("stop_after", [20, 100, 200])
def test_the_search_takes_the_same_steps_whenever_each_family_advances(tmp_path, stop_after):
    in_step = two_families(tmp_path / "in-step", "eager").sweep()
    early = two_families(tmp_path / "early", stop_after=stop_after)
    with pytest.raises(KeyboardInterrupt):
        early.sweep()
    early.card.stop_after = 10**6
    early.sweep()
    ran = [sorted(str(job.key) for _, _, job in each.card.jobs) for each in (in_step, early)]
    assert ran[0] == ran[1]
    assert early.records.state.picks == in_step.records.state.picks
