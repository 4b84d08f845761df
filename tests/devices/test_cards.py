"""The architecture for which a card that is not there is planned."""

import pytest

from tunecamp.campaign.estimate import absent_card_note
from tunecamp.devices import backends, known_target, target_for
from tunecamp.notes import NoteKind

CARDS = {
    "sm_80": ["NVIDIA A100-SXM4-80GB", "NVIDIA_A800_80GB_PCIe", "NVIDIA A30"],
    "sm_86": ["NVIDIA A10G", "NVIDIA RTX A6000", "NVIDIA RTX A1000", "NVIDIA GeForce RTX 3090 Ti"],
    "sm_89": ["NVIDIA L40S", "NVIDIA L4", "NVIDIA RTX 5000 Ada Generation"],
    "sm_90": ["NVIDIA H100 80GB HBM3", "NVIDIA H200 NVL", "NVIDIA H20-3e", "NVIDIA GH200 480GB"],
    "sm_100": ["NVIDIA B200", "NVIDIA GB200"],
    "sm_103": ["NVIDIA B300 SXM6 AC"],
    "sm_120": ["NVIDIA GeForce RTX 5090", "NVIDIA RTX PRO 6000 Blackwell Server Edition"],
    "gfx90a": ["AMD Instinct MI250X/MI250"],
    "gfx942": ["AMD Instinct MI300X", "AMD_Instinct_MI325_OAM"],
    "gfx950": ["AMD Instinct MI355X"],
    "gfx1100": ["AMD Radeon RX 7900 XTX", "AMD Radeon PRO W7800"],
    "gfx1101": ["AMD Radeon RX 7800 XT"],
    "gfx1201": ["AMD Radeon AI PRO R9700"],
}


@pytest.mark.parametrize(("target", "cards"), CARDS.items())
def test_a_known_card_gets_its_own_architecture(target, cards):
    for card in cards:
        note = absent_card_note(card)
        assert (target_for(card), note.kind) == (target, NoteKind.INFORMATION)
        assert f"to be {target}," in note


@pytest.mark.parametrize(("card", "assumed"), [("NVIDIA H1000", "sm_90"), ("AMD X1", "gfx942")])
def test_an_unknown_card_gets_a_warning_of_what_was_assumed(card, assumed):
    note = absent_card_note(card)
    assert (known_target(card), target_for(card)) == (None, assumed)
    assert note.kind is NoteKind.UNKNOWN_CARD and f"assumes {assumed}," in note


def test_every_target_has_its_models():
    for backend in backends().values():
        assert backend.traits.models.keys() == backend.traits.targets.keys()
