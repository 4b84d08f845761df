"""The vendors' libraries are stood in for by fakes that give their documented answers."""

import sys
from types import SimpleNamespace

import pynvml
import pytest

from tunecamp.devices import open_sensors
from tunecamp.jobs import Sensed


@pytest.mark.parametrize(("has", "lacks"), [("Event", "Throttle"), ("Throttle", "Event")])
@pytest.mark.parametrize(("listed", "others"), [(3, 2), (1, 0), (0, None)])
def test_nvml_gives_clocks_throttling_and_company(monkeypatch, listed, others, has, lacks):
    monkeypatch.delattr(pynvml, f"nvmlDeviceGetCurrentClocks{lacks}Reasons", raising=False)
    answers = {
        "nvmlInit": None,
        "nvmlDeviceGetHandleByUUID": "card",
        "nvmlSystemGetDriverVersion": "580.1",
        f"nvmlDeviceGetCurrentClocks{has}Reasons": pynvml.nvmlClocksEventReasonSwPowerCap,
        "nvmlDeviceGetComputeRunningProcesses": [object()] * listed,
        "nvmlDeviceGetClockInfo": 1545,
        "nvmlDeviceGetUtilizationRates": SimpleNamespace(gpu=97),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
    sensors = open_sensors("cuda", "uuid")
    assert (sensors.driver, sensors.sense(1)) == ("580.1", Sensed(1545, ["power_cap"], others, 97))


@pytest.mark.parametrize(
    ("status", "throttle"),
    [
        ("N/A", []),
        (False, []),
        (True, ["unspecified"]),
        (2, ["power_cap"]),
        (2**36, ["unspecified"]),
    ],
)
def test_amdsmi_finds_the_card_by_its_serial_and_names_only_a_known_power_cap(
    monkeypatch, status, throttle
):
    amdsmi = SimpleNamespace(
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handles=lambda: ["0x1111111111111111", "0x0123456789ABCDEF"],
        amdsmi_get_gpu_asic_info=lambda card: {"asic_serial": card},
        amdsmi_get_gpu_metrics_info=lambda card: {"indep_throttle_status": status},
        amdsmi_get_clock_info=lambda card, kind: {"clk": 2100 if card.endswith("F") else 1},
        amdsmi_get_gpu_process_list=lambda card: [{}, {}],
        AmdSmiClkType=SimpleNamespace(GFX=0),
    )
    monkeypatch.setitem(sys.modules, "amdsmi", amdsmi)
    assert open_sensors("hip", b"0123456789abcdef".hex()).sense(1) == Sensed(
        2100, throttle, 1, None
    )


@pytest.mark.parametrize(
    ("uuid", "partition"),
    [(b"000000000000000b".hex(), 1), ("host#1@0000:0c:00", 1), ("host#0@0000:22:00", 2)],
)
def test_amdsmi_finds_a_partition_by_its_hip_uuid_or_its_address(monkeypatch, uuid, partition):
    addresses = ["0000:0c:00.0", "0000:0c:00.1", "0000:22:00.0"]
    amdsmi = SimpleNamespace(
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handles=lambda: [0, 1, 2],
        amdsmi_get_gpu_asic_info=lambda card: {"asic_serial": "N/A"},
        amdsmi_get_gpu_enumeration_info=lambda card: {"hip_uuid": f"GPU-{10 + card:016x}"},
        amdsmi_get_gpu_device_bdf=addresses.__getitem__,
        amdsmi_get_gpu_activity=lambda card: {"gfx_activity": card},
    )
    monkeypatch.setitem(sys.modules, "amdsmi", amdsmi)
    assert open_sensors("hip", uuid).sense(1).utilisation == partition


def test_without_the_library_nothing_is_known(monkeypatch):
    monkeypatch.setitem(sys.modules, "amdsmi", None)
    assert open_sensors("hip", "").sense(1) == Sensed()
