"""What `doctor` says of a card that works only in part, and the file that it writes for a bug."""

import json
import os
import sys
from dataclasses import replace

import pytest

from simulation import Card, SimulatedRunner
from support import answer, tunecamp
from tunecamp.campaign import doctor
from tunecamp.campaign.bug_report import bug_report
from tunecamp.devices import backend_of
from tunecamp.errors import InputError, MachineError
from tunecamp.progress import Progress
from tunecamp.runners.stacks import Stack
from tunecamp.settings import Rule, Timing
from tunecamp.store.redact import anonymous

# Nobody has these details. They are planted so that the tests can look for them.
PLANTED = {
    "user": "quillon",
    "host": "marrowfat",
    "folder": "Unreleased Project",
    "token": "hunter2hunter2",
    "uuid": "8f3c2b1a-77aa-4c1d-9e0f-5a6b7c8d9e0f",
    "serial": "592c190172fd5d40",
    "unrelated": "FAVOURITE_COLOUR",
}
BROKEN_TORCH = """
import os, sys
print("HIP: no code object for gfx1101 on GPU-{serial}, {uuid}", file=sys.stderr)
print("using", *map(os.getenv, ["{unrelated}", "TRITON_REMOTE_TOKEN"]), file=sys.stderr)
library = os.path.join(os.path.dirname(__file__), "libamdhip64.so.7")
raise OSError("{user} on {host} cannot load " + library)
"""


@pytest.fixture
def card(monkeypatch):
    """Lets `doctor` examine a simulated card, whose runner a test may change first."""

    class Machine:
        def __init__(self, settings, progress):
            runner.dtypes = settings.dtypes

        __enter__ = start = lambda self, *_: self
        __exit__ = lambda *_: None  # noqa: E731
        logs = dict

        def open(self, stacks):
            return {"main": runner}

    runner = SimulatedRunner(Card(cost=lambda *_: 100, serial=PLANTED["serial"]), "main", Stack())
    monkeypatch.setattr(doctor, "LocalMachine", Machine)
    monkeypatch.setattr(doctor, "probe_case", lambda size, real=doctor.probe_case: real(size // 64))
    return runner


def diagnosed(diagnosis=None):
    diagnosis = diagnosis or doctor.Diagnosis()
    doctor.diagnose(diagnosis, {"main": Stack()}, "0", Timing(), Rule(), Progress())
    return diagnosis


def messages(diagnosis, name):
    return [check.message for check in diagnosis.checks if check.name == name]


def test_every_dtype_is_probed_and_each_probe_that_fails_is_shown(card):
    failed = {"fp16": "the timer gave 0.0 µs", "int8": "the worker died of SIGSEGV"}
    card.instrument = replace(card.instrument, peak_flops={}, failed_probes=failed)
    diagnosis = diagnosed()
    assert diagnosis.ok and "int8" in card.dtypes
    assert messages(diagnosis, "device") == ["Simulated A (sim_1), 16 GiB; measured 1000 GB/s."]
    for (what, cause), message in zip(
        failed.items(), messages(diagnosis, "probe main"), strict=True
    ):
        assert f"for {what} could not be measured: {cause}." in message


@pytest.mark.parametrize(("library", "advice"), [("a-smi", "With a-smi,"), ("", "close other")])
def test_a_sensor_library_is_advised_only_where_there_is_one(card, monkeypatch, library, advice):
    card.card.strangers = lambda card: None
    monkeypatch.setattr(backend_of(card.identity.backend), "sensor_library", library)
    (message,) = messages(diagnosed(), "sensors")
    assert advice in message


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (MachineError(f"GPU {PLANTED['uuid']} was reset.", "Try again."), "GPU UUID was reset."),
        (ZeroDivisionError("a bug"), "guarded_runner.py"),
        (KeyboardInterrupt(), "interrupted"),
    ],
)
def test_the_report_is_written_when_the_card_fails(card, tmp_path, monkeypatch, error, said):
    def fail(job):
        raise error

    card.run = fail
    monkeypatch.setattr("tunecamp.campaign.bug_report.inventory", lambda *_: {"cards": []})
    with pytest.raises(type(error)), bug_report(tmp_path / "r.json", found := doctor.Diagnosis()):
        diagnosed(found)
    text = (tmp_path / "r.json").read_text("utf-8")
    report = json.loads(text)
    assert said in report["error"] and PLANTED["serial"] not in text
    assert report["stacks"]["main"]["arch"] == "sim_1"
    assert report["stacks"]["main"]["sensors"]["other_processes"] == 0


def test_the_report_replaces_an_earlier_one_and_no_other_file(tmp_path):
    for _ in range(2):
        with bug_report(tmp_path / "r.json", doctor.Diagnosis()):
            pass
    (campaign := tmp_path / "port.toml").write_text("name = 'mine'")
    for path, complaint in ((campaign, "not an earlier bug report"), (tmp_path, "cannot write")):
        with pytest.raises(InputError, match=complaint), bug_report(path, doctor.Diagnosis()):
            pytest.fail("Nothing is to be measured.")
    assert campaign.read_text() == "name = 'mine'"


@pytest.mark.slow
def test_the_report_has_what_debugging_needs_and_no_planted_detail(tmp_path):
    home = tmp_path / PLANTED["user"] / PLANTED["folder"]
    (home / "broken/torch").mkdir(parents=True)
    (home / "broken/torch/__init__.py").write_text(BROKEN_TORCH.format(**PLANTED))
    (home / "site").mkdir()
    (home / "site/sitecustomize.py").write_text(
        f"import platform\nplatform.node = lambda: '{PLANTED['host'].upper()}.example.org'"
    )
    (home / "a.toml").write_text(
        "kernels = 'tunecamp_kernels'\ndonor = 'kernels:default'\n"
        "[stacks.pet-name]\nenv = { PYTHONPATH = 'broken', HSA_OVERRIDE_GFX_VERSION = '11.0.0' }"
    )
    environment = {
        **dict.fromkeys(("USER", "LOGNAME", "USERNAME"), PLANTED["user"]),
        "PYTHONPATH": os.pathsep.join([str(home / "site"), *filter(None, sys.path)]),
        "TRITON_CACHE_DIR": str(home / "cache"),
        "ROCR_VISIBLE_DEVICES": f"GPU-{PLANTED['serial']}",
        "TRITON_REMOTE_TOKEN": PLANTED["token"],
        PLANTED["unrelated"]: "ultramarine",
    }
    words = ("doctor", "a.toml", "--stacks", f"pet-name,{home}/gone", "--bug-report", "r.json")
    answer(home, *words, "--device", "cpu", code=1, env=environment)
    text = (home / "r.json").read_text("utf-8")
    for detail in (*PLANTED.values(), tmp_path.name, "pet-name", "ultramarine", "gone", "REMOTE"):
        assert detail.lower() not in text.lower()
    report = json.loads(text)
    main, broken, _ = report["stacks"].values()
    # PyPI's wheels leave the build, such as +cu130, out of the distribution's version.
    assert (
        main["torch"].startswith(main["installed"]["packages"]["torch"]) and main["gpus"]["build"]
    )
    assert len(main["controls"][0]["samples_us"]) > 1 and main["resolution_us"] > 0
    assert main["environment"]["TRITON_CACHE_DIR"] == "HIDDEN"
    assert broken["environment"]["HSA_OVERRIDE_GFX_VERSION"] == "11.0.0"
    for log in (broken["logs"][0], broken["gpus"]["error"]):
        assert "no code object for gfx1101" in log
        assert "OSError: HIDDEN on HOST cannot load libamdhip64.so.7" in log
    failed = [check["name"] for check in report["checks"] if check["level"] == "failed"]
    assert failed == ["stack #2", "stack #3"]


@pytest.mark.slow
def test_a_wrong_triton_is_named_even_if_it_keeps_the_stack_from_starting(tmp_path):
    for package, file, version in (("torch", "version", "2.6.0"), ("triton", "__init__", "3.2.0")):
        (folder := tmp_path / "site" / package).mkdir(parents=True)
        (folder / "__init__.py").touch()
        (folder / f"{file}.py").write_text(f"__version__ = '{version}'")
    (tmp_path / "a.toml").write_text(
        "kernels = 'tunecamp_kernels'\ndonor = 'kernels:default'\n"
        "[stacks.main]\nenv = { PYTHONPATH = 'site' }"
    )
    packages, stack = answer(tmp_path, "doctor", "a.toml", "--device", "cpu", code=1)["checks"]
    assert (packages["name"], packages["level"]) == ("packages main", "warning")
    assert "3.2.0 is too old" in packages["message"] and stack["level"] == "failed"


def test_the_report_is_written_when_the_campaign_cannot_be_read(tmp_path):
    assert tunecamp(tmp_path, "doctor", "no.toml", "--bug-report", "r.json").returncode == 2
    assert "cannot read" in json.loads((tmp_path / "r.json").read_text("utf-8"))["error"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r'File "C:\Users\Some Long Name\x\driver.py", line 3', 'File "driver.py", line 3'),
        (r"No file: 'D:\\Clients\\acme'", "No file: 'PATH'"),
        (r"in \\fileserver\share\acme.", "in PATH."),
        ("in ~/acme and ../acme/data, cc -I/opt/acme/include", "in PATH and PATH, cc -IPATH"),
        ("/srv/acme/libhsa.so.1: undefined symbol", "libhsa.so.1: undefined symbol"),
        ("Serial Number: PCB0123, unique_id=7", "Serial Number: HIDDEN unique_id=HIDDEN"),
        ("https://a:b@example.org/c, a@example.org", "URL ADDRESS"),
        ("from 192.0.2.7 (0a:1b:2c:3d:4e:5f)", "from ADDRESS (ADDRESS)"),
        ("with hf_aB3dEfGhIjKlMnOpQrStUvWx", "with hf_HIDDEN"),
        *(
            (text, text)
            for text in (
                "hipErrorNoBinaryForGpu: gfx942:sramecc+:xnack-, HIP 7.2.60201, 12 GB/s",
                "torch 2.8.0+rocm7.0.2.git245bf6ed: KeyError: 'fp16'",
            )
        ),
        (r"in D:\Acme Corp (2)\secret\k.py, line 3", "in k.py, line 3"),
        ("'/home/o'brien/acme/x.py' failed", "'x.py' failed"),
        ("acme-secret/falcon.toml: 'a' is no key", "PATH: 'a' is no key"),
        ("gpu07.acme.internal:6379 gave 3.5 GB/s", "ADDRESS gave 3.5 GB/s"),
    ],
)
def test_a_log_loses_its_personal_details_and_keeps_the_rest(text, shown):
    assert anonymous(text, ()) == shown
