"""Campaigns with no donor, with new pins, and on GEMM and nearest-M tables; all simulated."""

import json
import shlex

import pytest

from simulation import DONOR, PINS, Card, SimulatedRunner, Simulation
from support import answer
from tunecamp.campaign.audit import audit_with_records
from tunecamp.errors import InputError
from tunecamp.render.markdown import to_markdown
from tunecamp.report.explain import explain_shape
from tunecamp.report.sections import Report
from tunecamp.tables.audit import audit

FAST = {"TILE": 1}


def emitted(simulation):
    """Each file's contents, and the kinds of the audit's notes."""
    result = simulation.results().emitted()
    checked = audit(result.tables, simulation.records.donor(), result.manifest)
    assert checked.problems == []
    return {path: json.loads(data) for path, data in result.files.items()}, {
        n.kind for n in checked.notes
    }


def with_donor(folder, donor, files=(), family="sim", more="", needs="M", **settings):
    class Runner(SimulatedRunner):
        def _families(self):
            return [super()._families()[0] | {"name": family}]

        def _describe(self, family, problems):
            served = super()._describe
            return [
                served(family, [p])[0] if needs in p["shape"] else {"refused": f"it has no {needs}"}
                for p in problems
            ]

    card = Card(**settings)
    card.open = lambda stacks: {name: Runner(card, name, stack) for name, stack in stacks.items()}
    simulation = Simulation(folder, card, more=more)
    simulation.path.write_text(simulation.path.read_text().replace('"old"', f'"{donor}"'))
    for name, table in dict(files).items():
        (folder / donor).mkdir(exist_ok=True)
        (folder / donor / name).write_text(json.dumps(table, indent=4))
    return simulation


def test_with_no_donor_the_default_config_is_what_must_be_beaten(tmp_path):
    simulation = with_donor(tmp_path, "kernels:default", more="pin_shapes = true").sweep().confirm()
    assert emitted(simulation) == (
        {"sim_1/triton/kernels/sim/DEFAULT.json": {"any": FAST, "shapes": {"M=500": FAST}}},
        {"extension"},
    )


def test_shapes_for_other_kernels_are_passed_over(tmp_path):
    (tmp_path / "mine.txt").write_text("rows=4\nM=300\n")
    more = 'shapes = "mine.txt"\npin_shapes = true'
    (table,) = emitted(with_donor(tmp_path, "kernels:default", more=more).run())[0].values()
    assert table["shapes"] == {"M=300": FAST}


@pytest.mark.parametrize(
    ("needs", "said"),
    [("M", "no family of this campaign serves any"), ("m", "refuses all of its own `shapes`")],
)
def test_a_size_under_another_name_is_refused_before_any_timing(tmp_path, needs, said):
    (tmp_path / "mine.txt").write_text("m=300\n")
    simulation = with_donor(tmp_path, "kernels:default", more='shapes = "mine.txt"', needs=needs)
    with pytest.raises(InputError, match=f"{said}.*it has no {needs}"):
        simulation.sweep()
    assert simulation.card.jobs == []


def test_a_dtype_is_chosen_in_any_letter_case(tmp_path):
    card = Card(dtypes=("fp16", "E4M3"))
    simulation = Simulation(tmp_path, card, more='dtypes = ["e4m3"]').sweep()
    assert {row.problem.split()[-1] for row in simulation.rows()} == {"E4M3"}


def listing(folder, more):
    """TILE=1 is twice as fast, except at M=400."""
    (folder / "mine.txt").write_text("M=100\nM=300\nM=400\n")
    card = Card(lambda config, case, _: 100 if config != FAST else 300 if case.m == 400 else 50)
    return Simulation(folder, card, {**PINS, "any": DONOR}, f'shapes = "mine.txt"\n{more}').run()


def test_new_shapes_are_pinned_only_on_request(tmp_path):
    tables, notes = emitted(listing(tmp_path, ""))
    assert ([list(table["shapes"]) for table in tables.values()], notes) == (
        [["M=100", "M=1000"]],
        set(),
    )


def test_a_new_pin_that_gains_nothing_shields_its_shape_from_a_retuned_bucket(tmp_path):
    simulation = listing(tmp_path, "pin_shapes = true")
    tables, notes = emitted(simulation)
    (table,) = tables.values()
    assert (table["any"], table["shapes"]["M=300"], table["shapes"]["M=400"]) == (FAST, FAST, DONOR)
    assert notes == {"extension"}
    records = simulation.records
    support = audit_with_records(simulation.results().emitted().tables, records.donor(), records)
    assert (support.audit.ok, support.supported, support.confirmed) == (True, 5, 4)
    (found,) = explain_shape(simulation.results(), None, "M=300", None)
    assert (found["entry"], found["before"], found["after"]) == ("shapes[M=300]", DONOR, FAST)
    text = to_markdown(Report(simulation.results()).document)
    assert "5 changed: 4 tuned and 1 added to keep a shape on its old config" in text


@pytest.mark.parametrize(
    ("sections", "nchw_tile", "new_pins"),
    [
        (["shapes_nchw"], 2, {"shapes": FAST, "shapes_nchw": {"TILE": 2}}),
        (["shapes_nhwc", "shapes_nchw"], 2, {"shapes": FAST, "shapes_nchw": {"TILE": 2}}),
        (["shapes_nchw"], 0, {"shapes": FAST, "shapes_nchw": DONOR}),
        (["shapes_fp16"], 2, {}),
    ],
)
def test_a_later_layout_gets_its_own_new_pin_if_the_table_has_a_section_for_it(
    tmp_path, sections, nchw_tile, new_pins
):
    """Each layout has one fast tile, which is slow in the other, so a shared pin cannot gain."""

    class Runner(SimulatedRunner):
        def _describe(self, family, problems):
            described = zip(problems, super()._describe(family, problems), strict=True)
            return [each | {"variants": [p["layout"], p["dtype"]]} for p, each in described]

    def cost(config, case, stack):
        if config == DONOR:
            return 100
        return 50 if config["TILE"] == (1 if case.layout == "nhwc" else nchw_tile) else 300

    card = Card(cost, layouts=("nhwc", "nchw"))
    card.open = lambda stacks: {name: Runner(card, name, stack) for name, stack in stacks.items()}
    (tmp_path / "mine.txt").write_text("M=300\n")
    donor = {**PINS, **{section: {} for section in sections}, "any": DONOR}
    simulation = Simulation(tmp_path, card, donor, 'shapes = "mine.txt"\npin_shapes = true').run()
    (table,) = emitted(simulation)[0].values()
    assert {name: pins["M=300"] for name, pins in table.items() if "M=300" in pins} == new_pins
    records = simulation.records
    support = audit_with_records(simulation.results().emitted().tables, records.donor(), records)
    assert (support.audit.ok, support.supported) == (True, len(new_pins))


def test_only_the_pins_of_a_layout_that_the_campaign_leaves_out_are_excluded(tmp_path):
    card = Card(lambda config, *_: 100 if config == DONOR else 50, layouts=("nhwc", "nchw"))
    donor = {**PINS, "shapes_nchw": {"M=300": DONOR}, "shapes_unread": {"M=300": DONOR}}
    results = Simulation(tmp_path, card, donor, 'layouts = ["nhwc"]').run().results()
    reasons = {verdict.entry.section: verdict.reason for verdict in results.verdicts}
    assert reasons == {
        "shapes": "confirmed",
        "shapes_nchw": "excluded",
        "shapes_unread": "not_measured",
    }


def test_each_gemm_table_is_measured_at_the_sizes_in_its_name(tmp_path):
    table = {"M_LEQ_64": DONOR, "M_LEQ_100": DONOR, "M_GEQ_4096": DONOR, "any": DONOR}
    files = {"old-GEMM-SIM.json": table, "old-GEMM-SIM-N=8-K=16.json": table}

    def cost(config, case, stack):
        return 50 if config["TILE"] == (2 if case.shape.get("N") == 8 else 1) else 100

    simulation = with_donor(tmp_path, "gemms", files, "gemm_sim", cost=cost).run()
    tables, notes = emitted(simulation)
    for name, best in (
        ("sim_1-GEMM-SIM.json", FAST),
        ("sim_1-GEMM-SIM-N=8-K=16.json", {"TILE": 2}),
    ):
        assert tables[name] == {
            "M_LEQ_64": best,
            "M_LEQ_100": DONOR,
            "M_GEQ_4096": best,
            "any": best,
        }
    assert "M_LEQ_100" in simulation.notes.said and "unreachable_bucket" in notes
    assert [
        each["after"] for each in explain_shape(simulation.results(), None, "M=7,N=8,K=16", None)
    ] == [{"TILE": 2}]
    with pytest.raises(InputError, match="No table"):
        explain_shape(simulation.results(), None, "M=7,N=64,K=64", None)


def test_a_vllm_table_is_tuned_at_each_m_and_named_before_any_timing(tmp_path):
    files = {
        "E=8,N=64,device_name=Old_Card.json": {"16": DONOR, "1": DONOR},
        "E=8,N=64,device_name=Old_Card,dtype=fp8_w8a8.json": {"1": DONOR},
    }
    simulation = with_donor(
        tmp_path, "moe", files, "fused_moe", name="AMD MI250X / MI250", stop_after=0
    )
    with pytest.raises(KeyboardInterrupt):
        simulation.run()
    assert "will be written as E=8,N=64,device_name=AMD_MI250X_MI250.json" in simulation.notes.said
    simulation.card.stop_after = 10**6
    assert emitted(simulation.run())[0] == {
        "E=8,N=64,device_name=AMD_MI250X_MI250.json": {"16": FAST, "1": FAST},
        "E=8,N=64,device_name=AMD_MI250X_MI250,dtype=fp8_w8a8.json": {"1": DONOR},
    }
    assert {row.problem for row in simulation.rows()} == {"M=16,E=8,N=64 fp16", "M=1,E=8,N=64 fp16"}


def test_a_card_with_no_name_is_refused_before_any_timing(tmp_path):
    simulation = with_donor(
        tmp_path, "moe", {"E=8,N=64,device_name=A.json": {"1": DONOR}}, "fused_moe", name=""
    )
    with pytest.raises(InputError, match="name is empty"):
        simulation.sweep()
    assert simulation.card.jobs == []


def test_tables_that_the_kernel_cannot_tell_apart_are_not_tuned(tmp_path):
    files = {
        f"E=8,N=64,device_name=A{end}.json": {"1": DONOR} for end in ("", ",per_channel_quant=True")
    }
    with pytest.raises(InputError, match="the kernel cannot tell"):
        with_donor(tmp_path, "moe", files, "fused_moe").sweep()


def test_lines_of_a_shape_list_that_were_skipped_are_mentioned(tmp_path):
    (tmp_path / "mine.txt").write_text("M=300\nM=oops\n")
    simulation = Simulation(tmp_path, more='shapes = "mine.txt"').run()
    assert "mine.txt: skipped 1 of its lines" in " ".join(simulation.results().notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "old/triton/test/sim/DEFAULT.json",
        "gemm/old-GEMM-SIM.json",
        "E=8,N=16,device_name=old.json",
        "triton_2_0_0/E=8,N=16,device_name=old.json",
    ],
)
def test_tables_that_were_emitted_into_a_library_pass_the_audit_that_is_named_next(tmp_path, name):
    nearest = name.endswith("=old.json")
    family = "fused_moe" if nearest else "gemm_sim" if "GEMM" in name else "sim"
    (path := tmp_path / "configs" / name).parent.mkdir(parents=True)
    path.write_text(json.dumps({"64" if nearest else "any": DONOR}))
    with_donor(tmp_path, "configs", family=family).run()
    emitted = answer(tmp_path, "emit-tables", "--records", "records/trial", "--out", "configs")
    audited = answer(tmp_path, *shlex.split(emitted["next"])[1:])
    assert audited["records"]["confirmed"] == audited["tuned"] == 1
