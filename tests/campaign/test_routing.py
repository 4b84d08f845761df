"""`route` on a simulated card, whose router packs and multiplies, or goes direct."""

from dataclasses import replace

import pytest

from simulation import DONOR, OTHER, Card, SimulatedRunner, Simulation
from support import write_donor
from tunecamp.campaign.audit import audit_with_records
from tunecamp.campaign.route import route
from tunecamp.errors import InputError
from tunecamp.render.markdown import to_markdown
from tunecamp.report.explain import explain_entries, explain_shape
from tunecamp.report.sections import Report
from tunecamp.report.summary import summarise
from tunecamp.settings import Rule
from tunecamp.shapes import Shape
from tunecamp.tables import EntryId, Table, TableSet
from tunecamp.tables.audit import audit

KEYS = {"M=100": DONOR, "M=200": DONOR}
ROUTING = {"route_exact_only": True, "shapes": KEYS, "any": DONOR}
FAST = {"TILE": 1}


class RoutingRunner(SimulatedRunner):
    def _families(self):
        (family,) = super()._families()
        return [
            family,
            family | {"name": "straight"},
            family | {"name": "whole", "routes": ["straight", "direct"]},
        ]

    def _routes(self, family, problem):
        (stage,) = self._describe(family, [problem])
        stages = {"packed": "sim", "direct": "straight", "scenic": "sim"}
        return {name: [{"family": table, **stage}] for name, table in stages.items()}


def routing_card(direct_us, **settings):
    """A tuned stage takes half the time. Packed takes 200 µs before that, and scenic 20."""

    def cost(config, case, stack):
        if "ROUTE" not in config:
            return (100, 50, 80)[config["TILE"]]
        if config["ROUTE"] == "direct" and isinstance(direct_us(case, stack), str):
            return direct_us(case, stack)
        whole_us = {"packed": 200, "direct": direct_us(case, stack), "scenic": 20}[config["ROUTE"]]
        return (
            whole_us / 2 if 1 in (config.get("sim.TILE"), config.get("straight.TILE")) else whole_us
        )

    card = Card(cost, **settings)
    card.open = lambda stacks: {name: RoutingRunner(card, name, s) for name, s in stacks.items()}
    return card


def simulation(folder, card, more=""):
    made = Simulation(folder, card, {"shapes": KEYS, "any": DONOR}, more)
    write_donor(folder, {"straight": ROUTING})
    return made


def routed(made, *ms):
    return made._stage(route, None, [Shape(M=m) for m in ms])


def pins(made, rule=None):
    emitted = made.results(rule).emitted()
    assert audit(emitted.tables, made.records.donor(), emitted.manifest).ok
    assert audit_with_records(
        emitted.tables, made.records.donor(), made.records, emitted.manifest
    ).audit.ok
    table = emitted.tables.tables.get("straight")
    return table and {entry.key: config for entry, config in table.entries.items() if entry.key}


def wins_at(*ms):
    return lambda case, stack: 100 if case.m in ms else 199


def test_only_winning_keys_are_pinned_and_every_route_of_every_key_is_listed(tmp_path):
    made = simulation(tmp_path, routing_card(wins_at(100, 300))).run()
    assert pins(made) is None
    assert pins(routed(made, 300, 400)) == {"M=100": FAST, "M=300": FAST}
    summary = summarise(made.results())
    listed = {key["key"]: key for key in summary["routing"]}
    assert [listed[f"M={m}"]["reason"] for m in (100, 200, 300, 400)] == [
        "confirmed",
        "below_bar",
    ] * 2
    direct, scenic = listed["M=200"]["routes"]
    assert (direct["today_us"], direct["route_us"]) == pytest.approx((100, 99.5), rel=0.005)
    assert (scenic["gain"], scenic["decides"]) == (pytest.approx(10, rel=0.01), False)
    assert summary["stacks"]["main"]["bands"]["route 100-500us"]["controls"] >= 24
    kept = "| M=200 | It keeps the route packed, because the route direct's gain is under the bar"
    assert kept in to_markdown(Report(made.results()).document)


def test_the_audit_accepts_the_new_key_set_only_with_the_manifests_evidence(tmp_path):
    made = routed(simulation(tmp_path, routing_card(wins_at(100))).run())
    problems = audit(made.results().emitted().tables, made.records.donor()).problems
    assert [(p.kind, p.to_json()["key"]) for p in problems] == [("key_set", "M=200")]


@pytest.mark.parametrize(
    ("direct_us", "pinned"),
    [
        (lambda case, stack: 100 if case.dtype == "fp16" else 200, True),
        (lambda case, stack: 100 if case.dtype == "fp16" else 230, False),
        (lambda case, stack: 100 if stack == "main" else 230, False),
    ],
)
def test_a_pin_must_not_lose_in_another_dtype_or_on_another_stack(tmp_path, direct_us, pinned):
    made = simulation(tmp_path, routing_card(direct_us, dtypes=("fp16", "bf16")), OTHER).run()
    assert ("M=100" in pins(routed(made))) is pinned


def test_routes_timed_with_other_configs_are_not_emitted_and_are_timed_again(tmp_path):
    made = routed(simulation(tmp_path, routing_card(wins_at(100))).run())
    untuned = Rule(controls=24, min_gain=3)
    assert pins(made, untuned) is None
    assert "Run `route` again" in summarise(made.results(untuned))["notes"][-1]
    assert pins(made, replace(untuned, min_gain=1.1)) == {"M=100": FAST}


def test_a_follow_up_on_a_base_moves_keys_and_leaves_every_value_alone(tmp_path):
    shipped = {
        "sim": {"shapes": {"M=100": {"TILE": 2}, "M=200": DONOR}, "any": DONOR},
        "straight": {**ROUTING, "shapes": {"M=100": {"TILE": 2}, "M=500": DONOR}},
    }
    write_donor(tmp_path, shipped, "now")
    direct_us = {100: 199, 200: 100, 500: 400}
    made = routed(
        simulation(tmp_path, routing_card(lambda case, _: direct_us[case.m]), 'base = "now"'), 200
    )
    assert pins(made) == {"M=100": {"TILE": 2}, "M=200": DONOR}
    assert (
        made.results().emitted().tables.tables["sim"].data == made.records.base().tables["sim"].data
    )
    assert {job.family for _, _, job in made.card.jobs} == {"whole"}


@pytest.mark.parametrize("exact", [True, False])
def test_a_base_that_does_not_route_by_its_keys_is_a_caveat(tmp_path, exact):
    write_donor(tmp_path, {"straight": {**ROUTING, "route_exact_only": exact}}, "now")
    made = routed(simulation(tmp_path, routing_card(wins_at(100)), 'base = "now"'))
    assert any("change kernel unmeasured" in note for note in made.results().notes) is not exact


def test_route_waits_for_confirm_and_emit_waits_for_route(tmp_path):
    made = simulation(tmp_path, routing_card(wins_at(100))).sweep()
    with pytest.raises(InputError, match="`confirm` has not finished"):
        routed(made)
    made.confirm().card.stop_after = len(made.card.jobs) + 5
    with pytest.raises(KeyboardInterrupt):
        routed(made)
    with pytest.raises(InputError, match="`route` has not finished"):
        made.results().emitted()
    made.card.stop_after = 10**6
    assert pins(routed(made)) == {"M=100": FAST}


def test_kernels_with_no_router_are_told_so(tmp_path):
    with pytest.raises(InputError, match="no router"):
        routed(Simulation(tmp_path).run())


@pytest.mark.slow
def test_explain_and_the_summary_say_what_the_routing_table_will_hold(tmp_path):
    made = simulation(tmp_path, routing_card(wins_at(100, 300))).run()
    summary = summarise(made.results())
    assert list(summary["families"]) == ["sim"] and "until `route`" in summary["notes"][-1]
    results = routed(made, 300).results()
    statuses = {each["key"]: each["status"] for each in explain_entries(results, "straight", None)}
    assert statuses == {"M=100": "pinned", "M=200": "left out", "M=300": "pinned", None: "tuned"}
    for m, before, after in ((200, DONOR, None), (300, None, FAST)):
        (found,) = explain_shape(results, "straight", f"M={m}", None)
        assert (found["before"], found["after"]) == (before, after)


def test_a_shipped_pin_whose_route_cannot_run_is_left_out(tmp_path):
    write_donor(tmp_path, {"straight": ROUTING}, "now")
    card = routing_card(lambda case, _: "compile_error" if case.m == 200 else 100)
    assert pins(routed(simulation(tmp_path, card, 'base = "now"'))) == {"M=100": DONOR}


def test_route_refuses_to_start_without_a_stack_that_counts(tmp_path):
    made = simulation(tmp_path, routing_card(wins_at(100)), OTHER).run()
    with pytest.raises(InputError, match="also other"):
        made._stage(route, [])
    assert made.results().next_stage == "emit-tables"


@pytest.mark.slow
def test_after_a_kernel_edit_routing_asks_to_be_run_again_and_remembers_its_shapes(tmp_path):
    made = routed(simulation(tmp_path, routing_card(wins_at(300))).run(), 300)
    made.card.kernels = "source-2"
    assert "Run `route` again" in made.run().results().emitted().manifest["notes"][-1]
    assert pins(routed(made)) == {"M=300": FAST}


@pytest.mark.slow
def test_the_records_support_only_pins_that_won_with_the_configs_that_ship(tmp_path):
    made = routed(simulation(tmp_path, routing_card(wins_at(100))).run())
    tables = made.results().emitted().tables

    def unsupported(family, key, config):
        old = tables.tables[family]
        new = Table(old.name, old.splice({EntryId("shapes", key): config}))
        edited = TableSet(tables.arch, {**tables.tables, family: new}.values())
        found = audit_with_records(edited, made.records.donor(), made.records).audit.problems
        return [problem.message for problem in found if problem.kind != "key_set"]

    assert unsupported("straight", "M=100", FAST) == unsupported("straight", "M=100", None) == []
    assert "its route did not win: below_bar" in unsupported("straight", "M=200", DONOR)[0]
    assert "timed with other configs" in unsupported("sim", "M=100", DONOR)[0]
