"""The terminal, both reports and the audit give the same counts, for every kind of campaign.

Every time here is simulated.
"""

import json
import re
import shlex
import shutil
from html import unescape
from pathlib import Path

import pytest
from typer.testing import CliRunner

import varied
from campaign.test_other_tables import listing
from campaign.test_routing import routed, routing_card, simulation, wins_at
from search.test_choice import campaign as cross_checked
from simulation import DONOR, PINS, Card, SimulatedRunner, Simulation, tiles
from support import answer, write_donor
from tunecamp.campaign.file import Campaign
from tunecamp.cli.main import app
from tunecamp.errors import CheckError

pytestmark = pytest.mark.slow


def routes(folder):
    return routed(simulation(folder, routing_card(wins_at(100, 300))).run(), 300, 400)


def follow_up(folder):
    """The base has only one of the donor's two tables, and has already tuned one entry."""
    write_donor(folder, {"sim": {"shapes": {"M=100": {"TILE": 1}, "M=1000": DONOR}}}, "now")
    made = Simulation(folder, more='base = "now"')
    write_donor(folder, {"untouched": {"any": DONOR}})
    return made.run()


def engine(folder):
    """The library supplies a pair of tables, which are measured as one."""
    name = "triton_3_0_0/E=2,N=32,device_name=Simulated_A{}.json"

    class Runner(SimulatedRunner):
        def _families(self):
            return [super()._families()[0] | {"name": "fused_moe"}]

        def _current_tables(self, device):
            table = json.dumps({"1": DONOR, "64": DONOR})
            return [(name.format(end), table, "its defaults") for end in ("", "_down")]

    card = Card(space={"TILE": [0, 1, 2], "down.TILE": [2]})
    card.open = lambda stacks: {name: Runner(card, name, stack) for name, stack in stacks.items()}
    made = Simulation(folder, card)
    made.path.write_text(made.path.read_text().replace('"old"', '"kernels:default"'))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Campaign, "kernels_supply_tables", True)
        return made.run()


LAX = 'name = "plain"\nmin_gain = 1.02\nmax_loss = 0.1\nrepeats = 2\ncontrols = 4\nmin_votes = 1'
# Each campaign, with the numbers of its tuned entries and of the changed entries in its files.
CAMPAIGNS = {
    "varied": (varied.campaign, 22, 22),
    "new pins": (lambda folder: listing(folder, "pin_shapes = true"), 4, 5),
    "routes": (routes, 5, 6),
    "follow-up": (follow_up, 1, 2),
    "engine": (engine, 2, 4),
    "autotune": (lambda folder: cross_checked(folder, shapes=(100, 200)).run(), 2, 2),
    "lax rule": (lambda folder: Simulation(folder, rule=LAX).run(), 2, 2),
    "broken donor": (lambda f: Simulation(f, Card(tiles("wrong_result", 50, 80))).run(), 2, 2),
    "no gain": (lambda folder: Simulation(folder, Card(tiles(50, 80, 90)), PINS).run(), 0, 0),
}


def printed(command):
    done = CliRunner().invoke(app, shlex.split(command)[1:], env={"COLUMNS": "80"})
    assert done.exit_code == 0, f"{command}\n{done.output}{done.exception}"
    return done.stdout


def joined(text):
    return " ".join(text.split())


@pytest.fixture(scope="module", params=CAMPAIGNS)
def finished(request, tmp_path_factory):
    make, tuned, changed = CAMPAIGNS[request.param]
    folder = make(tmp_path_factory.mktemp("campaign")).records.folder
    printed(f"tunecamp emit-tables --records {folder}")
    return folder, printed(f"tunecamp report --records {folder}"), tuned, changed


def test_every_output_gives_the_same_counts(finished):
    folder, screen, tuned, changed = finished
    text, page = ((folder / f"report.{end}").read_text("utf-8") for end in ("md", "html"))
    status = f"tunecamp status --records {folder}"
    summary = json.loads(printed(f"{status} --json"))
    inherited = summary["inherited"]
    assert (summary["tuned"], summary["files"]["changed"]) == (tuned, changed)
    for output in map(joined, (screen, printed(status), printed(f"{status} -v"), text, page)):
        assert f"entries: {tuned} tuned and {inherited} inherited" in output
        assert tuned == changed or f"of which {changed} changed: {tuned} tuned and" in output
    for output in (text, unescape(page)):
        assert sum(map(int, re.findall(r"Inherited [a-z ]+: (\d+) entr", output))) == inherited
        assert re.findall(r"(\d+) changed entr", output) == [str(changed)] * bool(changed)
    rows = text.split("## Changed entries")[1].split("\n## ")[0].split("removed entr")[0]
    assert len(re.findall(r"^\| (?!entry|---)", rows, re.MULTILINE)) == changed
    audit = printed(summary["next"])
    assert re.search(rf"Audit passed: {changed} entr(y|ies) changed", audit)
    assert re.findall(r"(\d+) tuned", audit) == [str(tuned)] * (tuned != changed)
    assert json.loads(printed(f"{summary['next']} --json"))["tuned"] == changed


def test_the_screen_is_one_screen(finished):
    lines = finished[1].splitlines()
    assert len(lines) <= 40
    assert all(len(line) <= 80 or "--records" in line or "/" in line for line in lines)


def test_the_commands_for_rechecking_name_the_rule_and_pass(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished[0], tmp_path / "a reviewer's copy"))
    audit, explain = Path("report.md").read_text("utf-8").split("```")[1].splitlines()[1:]
    rule = json.loads(Path("tables/manifest.json").read_bytes())["rule"]
    assert f"--rule {rule['name']}" in audit
    assert json.loads(printed(f"{audit} --json"))["records"]["rule"] == rule
    assert "What the reasons mean" in printed(explain)
    # The rule's flags are needed, since the default rule asks for more controls than these have.
    if rule["name"] == "strict" and "as fast as before" in joined(finished[1]):
        bare = shlex.split(audit.split(" --controls")[0])[1:]
        assert CliRunner().invoke(app, bare).exit_code == 1


def test_the_next_command_for_an_entry_with_no_working_config_explains_it(tmp_path):
    with pytest.raises(CheckError):
        Simulation(tmp_path, Card(lambda *_: "wrong_result")).sweep()
    assert answer(tmp_path, "status")["next"] == "tunecamp explain --records records/trial"
