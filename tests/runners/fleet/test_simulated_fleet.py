"""Several cards behind the real dealing, guards, records and rule. Every timing is simulated."""

import threading
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from simulation import DONOR, OTHER, Card, Simulation, tiles
from tunecamp.bench.work_queues import WorkQueues
from tunecamp.errors import InputError, MachineError
from tunecamp.jobs import Case, Job, Result
from tunecamp.runners.fleet import Fleet
from tunecamp.runners.interface import Clock
from tunecamp.store.measurements import Measurements

TABLE = {"shapes": {f"M={m}": DONOR for m in range(100, 900, 100)}}
ALL_TUNED = dict.fromkeys(TABLE["shapes"], (1, "confirmed"))
CONTROLS = 24


class Host:
    """`tamper` gets each runner before the fleet does."""

    def __init__(self, card, tamper):
        self.card, self.tamper = card, tamper

    def open(self, stacks):
        runners = self.card.open(stacks)
        for runner in runners.values():
            self.tamper(runner)
        return {f"device {self.card.serial}": runners}


def cards(serials="ab", **settings):
    return [Card(serial=serial, seed=i, **settings) for i, serial in enumerate(serials)]


def campaign(folder, fleet, tamper=lambda runner: None, more=""):
    simulation = Simulation(folder, table=TABLE, more=more)
    waited = threading.local()  # Each device's guard waits on a simulated clock of its own.

    def sleep(seconds):
        waited.s = getattr(waited, "s", 0) + seconds

    clock = Clock(lambda: getattr(waited, "s", 0) + sum(card.now for card in fleet), sleep)
    simulation.card = Fleet([Host(card, tamper) for card in fleet], simulation.notes, clock)
    return simulation


def dies(serials, when):
    """As a GPU does: the job in flight crashes, and after that nothing starts."""

    def tamper(runner):
        card, run, read = runner.card, runner.run, runner.read

        def dying_run(job):
            if card.serial in serials and when(card, job):
                card.dead = True
            return Result("crashed", "simulated") if hasattr(card, "dead") else run(job)

        def dying_read():
            if hasattr(card, "dead"):
                raise MachineError("It fell off the bus.", "Reset it.")
            return read()

        runner.run, runner.read = dying_run, dying_read

    return tamper


def assert_full_controls(simulation, serials):
    rows = simulation.rows("confirm", "control")
    controls = Counter((r.stack, r.card, r.band) for r in rows if r.stage == "control")
    owed = {(r.stack, r.card, r.band) for r in rows if r.stage == "confirm" and r.card in serials}
    assert {card for _, card, _ in owed} == set(serials)
    assert min(controls[each] for each in owed) >= CONTROLS


def test_every_job_is_done_once_and_each_card_has_its_own_baseline_and_controls(tmp_path):
    simulation = campaign(tmp_path, cards("abc"), more=OTHER).run()
    assert simulation.outcome() == ALL_TUNED
    rows = simulation.rows()
    assert max(Counter((row.stack, row.key) for row in rows).values()) == 1
    assert {row.card for row in simulation.rows("coarse")} == set("abc")
    assert len({row.level for row in rows}) == len({(row.card, row.stack) for row in rows}) == 6
    assert_full_controls(simulation, "abc")


def test_each_repeat_has_a_new_process_on_every_card(tmp_path):
    campaign(tmp_path, fleet := cards()).run()
    for card in fleet:
        stages = defaultdict(set)
        for _, process, job in card.jobs:
            stages[process].add(job.repeat if job.fresh else "sweep")
        assert list(stages.values()) == [{"sweep"}, {0}, {1}, {2}]


def test_bands_are_shared_out_so_that_controls_are_not_multiplied(tmp_path):
    def cost(config, case, stack):
        return (2, 1, 1.6)[config["TILE"]] * (20 if case.m < 500 else 100)

    simulation = campaign(tmp_path, cards(cost=cost)).run()
    assert simulation.outcome() == ALL_TUNED
    controls = Counter((row.card, row.band) for row in simulation.rows("control"))
    assert controls == {("a", "10-100us"): CONTROLS, ("b", "100-500us"): CONTROLS}


@pytest.mark.parametrize(("mode", "early"), [("graph", True), ("eager", False)])
def test_the_search_and_the_other_stack_compile_ahead_each_job_on_its_own_card(
    tmp_path, mode, early
):
    asked = {}

    def tamper(runner):
        card, compiled = runner.card, runner.compiled

        def watched(jobs):
            for job in jobs:
                asked.setdefault((card.serial, runner.name, job.stage), (len(card.jobs), jobs))
            return compiled(jobs)

        runner.compiled = watched

    campaign(tmp_path, fleet := cards(mode=mode), tamper, OTHER).run()
    for card in fleet:
        stages = [job.stage for _, _, job in card.jobs]
        assert (asked[card.serial, "main", "coarse"][0] == 0) == early
        assert (asked[card.serial, "other", "confirm"][0] <= stages.index("confirm")) == early
    for stack, stage in (("main", "coarse"), ("other", "confirm")):
        a, b = ({job.case.key for job in asked[serial, stack, stage][1]} for serial in "ab")
        assert a.isdisjoint(b)


def test_only_the_calling_thread_writes_rows(tmp_path, monkeypatch):
    writers, append = set(), Measurements.append

    def watched(self, row):
        writers.add(threading.current_thread())
        append(self, row)

    monkeypatch.setattr(Measurements, "append", watched)
    campaign(tmp_path, cards()).run()
    assert writers == {threading.current_thread()}


@pytest.mark.parametrize("serial", "ab")
@pytest.mark.parametrize("stage", ["donor", "coarse", "final", "pilot", "confirm", "control"])
def test_a_lost_cards_jobs_are_redone_and_no_config_is_blamed(tmp_path, serial, stage):
    simulation = campaign(tmp_path, cards(), dies(serial, lambda _, job: job.stage == stage)).run()
    assert simulation.outcome() == ALL_TUNED
    assert not any(row.failed for row in simulation.rows())
    assert simulation.notes.said.count(f"Lost device {serial}. It fell off the bus.") == 1
    assert_full_controls(simulation, "ab".replace(serial, ""))


def test_losing_every_card_is_resumable_on_others(tmp_path):
    with pytest.raises(MachineError, match="fell off"):
        campaign(tmp_path, cards(), dies("ab", lambda _, job: job.repeat == 1)).run()
    resumed = campaign(tmp_path, fleet := cards("cd")).run()
    assert resumed.outcome() == ALL_TUNED
    assert {job.stage for card in fleet for _, _, job in card.jobs} == {"confirm", "control"}
    assert_full_controls(resumed, "cd")


def test_a_config_that_crashes_on_a_sound_card_is_blamed_and_no_card_is_lost(tmp_path):
    simulation = campaign(tmp_path, cards(cost=tiles(100, "crashed", 80))).run()
    assert set(simulation.outcome().values()) == {(2, "confirmed")}
    assert "Lost" not in simulation.notes.said


def test_a_busy_card_is_left_out(tmp_path):
    fleet = [*cards("a"), Card(serial="b", strangers=lambda card: 1)]
    simulation = campaign(tmp_path, fleet).run()
    assert simulation.outcome() == ALL_TUNED
    assert {row.card for row in simulation.rows()} == {"a"}
    assert "Lost device b. The Simulated A is not quiet." in simulation.notes.said


def test_a_void_baseline_costs_only_its_own_cards_rows(tmp_path):
    fleet = [*cards("a"), Card(serial="b", slowness=lambda card: 2 if len(card.jobs) < 3 else 1)]
    simulation = campaign(tmp_path, fleet).run()
    (void,) = simulation.records.state.void_levels
    rows = [row for row in simulation.rows() if row.status == "ok"]
    assert {row.card for row in rows if row.level == void} == {"b"}
    counted = [row.key for row in rows if row.level != void]
    assert len(counted) == len(set(counted))
    assert {row.key for row in rows if row.stage == "donor"} <= set(counted)
    assert simulation.outcome() == ALL_TUNED


def test_a_plug_ins_fault_stops_the_command_and_loses_no_card(tmp_path):
    def cost(config, case, stack):
        raise InputError("The reference raised.", "Correct it.")

    simulation = campaign(tmp_path, cards(cost=cost))
    with pytest.raises(InputError, match="reference raised"):
        simulation.run()
    assert "Lost" not in simulation.notes.said


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"name": "Simulated B"}, "different models: Simulated A and Simulated B"),
        ({"triton": "3.9"}, "different software"),
        ({"kernels": "source-2"}, "different source"),
    ],
)
def test_unlike_devices_are_refused_before_any_timing(tmp_path, change, complaint):
    simulation = campaign(tmp_path, fleet := [*cards("a"), Card(serial="b", **change)])
    with pytest.raises(InputError, match=complaint):
        simulation.run()
    assert not simulation.records.started and not any(card.now for card in fleet)


@pytest.mark.parametrize(
    ("part", "change", "complaint"),
    [("instrument", {"mode": "eager"}, "in eager mode"), ("identity", {"card": "a"}, "One GPU")],
)
def test_two_timing_modes_and_one_card_twice_are_refused(tmp_path, part, change, complaint):
    def tamper(runner):
        if runner.card.serial == "b":
            setattr(runner, part, replace(getattr(runner, part), **change))

    with pytest.raises(InputError, match=complaint):
        campaign(tmp_path, fleet := cards(), tamper).run()
    assert not any(card.jobs for card in fleet)


def jobs_of(m, card=None):
    case = Case({"M": m}, "fp16", None, f"M={m}", m, [], 1, 1, 1)
    return [Job("coarse", "sim", case, {"TILE": tile}, DONOR, card=card) for tile in range(3)]


def test_an_idle_card_takes_over_whole_cases_that_are_neither_begun_nor_bound():
    cases = [jobs_of(m) for m in range(1, 7)]
    bound = jobs_of(7, "a")
    shares = WorkQueues([job for case in [*cases, bound] for job in case], ["a", "b"])
    assert shares.of("a") == [*cases[0], *cases[1], *cases[2], *bound]
    assert all(shares.claim(job, "b") for job in shares.of("b"))
    assert shares.claim(cases[1][0], "a")
    assert [shares.take_over("b"), shares.take_over("b")] == [cases[2], []]
    assert not shares.claim(cases[2][0], "a")


def test_each_card_compiles_ahead_only_the_trials_that_it_is_due_to_run(tmp_path, monkeypatch):
    monkeypatch.setattr(WorkQueues, "take_over", lambda queues, card: [])
    fleet = cards(families=("first", "second"))
    simulation = Simulation(tmp_path, fleet[0], {"shapes": {"M=100": DONOR, "M=200": DONOR}})
    simulation.card = Fleet([Host(card, lambda runner: None) for card in fleet], simulation.notes)
    simulation.sweep()
    for card, family in zip(fleet, ("first", "second"), strict=True):
        assert {requested[0] for requested in card.compile_requested} == {family}
