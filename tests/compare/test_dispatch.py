"""Predicates, the noise floor and the search for a region, on invented speed-ups."""

import itertools
import random

import pytest

from tunecamp.compare.analysis import analyse
from tunecamp.compare.observed import Comparison, Observed
from tunecamp.compare.predicate import Predicate
from tunecamp.errors import InputError

GRID = [
    {"C": c, "K": k, "R": r, "dtype": dtype}
    for c, k, r, dtype in itertools.product((8, 32), (16, 64, 96, 128), (3, 5, 7), ("fp16", "bf16"))
]


def decided(speedup, shapes=GRID, predicate=None, **more):
    observed = []
    for fields in shapes:
        gain = speedup(fields)
        observed.append(Observed(str(fields), fields, gain, 1.0, [gain], **more))
    return analyse(Comparison({}, observed), 0.05, predicate and Predicate(predicate))


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("K >= 96 and R in (5, 7)", True),
        ("K=96 && (R<3 || dtype == 'fp16')", True),
        ("8 < K * R // 7 <= 95", False),
        ("not K % 32 != 0", True),
        ("R not in [7] or K / 2 - 1 > -R + 100", False),
        ("groups == 1", False),
    ],
)
def test_a_predicate_means_what_it_says(text, holds):
    assert Predicate(text)({"K": 96, "R": 7, "dtype": "fp16"}) is holds


@pytest.mark.parametrize(
    "text",
    [
        "print('ran') == 1",
        "K.real > 1",
        "K ** 9 ** 9 > 1",
        "[k for k in (1,)] == 1",
        "dtype * 99999999999 == 1",
        "K / 0 > 1",
        "K > 'a'",
        "K is 1",
        "K",
        "K >",
        "",
        "(" * 240 + "K" + ")" * 240,
        "K > 1 and " * 100 + "K > 1",
    ],
)
def test_anything_else_is_refused_and_never_run(text, capsys):
    with pytest.raises(InputError):
        Predicate(text)({"K": 96, "dtype": "fp16"})
    assert not capsys.readouterr().out


@pytest.mark.parametrize(("others", "width"), [((502, 1002), 2), ((504, 1000), 8), ((64, 128), 16)])
def test_a_region_asks_for_the_strictest_alignment_that_holds_every_win(others, width):
    sizes = itertools.product((8, 16, 32, 64, 128), (255, 256, 511, 512, 1023, 1024, *others))
    shapes = [{"C": c, "W": w} for c, w in sizes]
    result = decided(lambda f: 1.5 if f["W"] % 2 == 0 and f["C"] <= 64 else 0.8, shapes)
    assert result["verdict"] == "land, for this region"
    assert result["region"] == f"C <= 64 and W % {width} == 0"


def test_a_misspelt_field_is_named():
    with pytest.raises(InputError, match="Did you mean 'K'"):
        decided(lambda f: 2, predicate="k > 1")
    with pytest.raises(InputError, match="quote it: 'fp16'"):
        decided(lambda f: 2, predicate="dtype == fp16")


@pytest.mark.parametrize(
    "truth", ["K >= 96", "K >= 64 and R <= 5", "K >= 64 and K <= 96", "R == 5", "dtype == 'bf16'"]
)
def test_the_search_finds_a_planted_region(truth):
    inside = Predicate(truth)
    result = decided(lambda f: 1.5 if inside(f) else 0.8)
    assert result["verdict"] == "land, for this region"
    assert list(map(Predicate(result["region"]), GRID)) == list(map(inside, GRID))
    assert result["search"]["held_out"] >= 3


def test_the_order_of_the_list_changes_nothing():
    def speedup(fields):
        return 1.5 if fields["K"] * fields["R"] > 400 else 0.8

    assert decided(speedup)["search"] == decided(speedup, GRID[::-1])["search"]
    mirrored = [dict(reversed(fields.items())) for fields in GRID]
    assert decided(speedup)["search"] == decided(speedup, mirrored)["search"]


def test_a_loss_on_a_held_out_shape_refutes_the_region():
    # Of the losses 1, 6, 20 and 21, the second is held out, so the search sees only wins there.
    shapes = [{"M": m} for m in range(1, 22)]
    result = decided(lambda f: 0.5 if f["M"] in (1, 6, 20, 21) else 2, shapes)
    assert (result["verdict"], result["region"]) == ("do not land", None)
    assert "the held-out shape {'M': 6} regressed" in result["reason"]


def test_scattered_wins_are_rarely_taken_for_a_region():
    chance = random.Random(0)
    verdicts = [decided(lambda f: chance.choice((0.8, 1.3)))["verdict"] for _ in range(200)]
    assert verdicts.count("do not land") >= 190


@pytest.mark.parametrize("others", [1.0, 0.8])
def test_one_isolated_win_is_not_a_region(others):
    result = decided(lambda f: 1.9 if f is GRID[7] else others)
    assert result["verdict"] == "do not land"
    assert "One isolated win" in result["reason"]


def test_wins_without_losses_land_unless_small_losses_outweigh_them():
    assert decided(lambda f: 1.2 if f in GRID[:2] else 1.0)["verdict"] == "land"
    assert "outweigh" in decided(lambda f: 1.2 if f in GRID[:2] else 0.97)["reason"]


def test_a_predicate_that_lets_a_loss_in_is_refused_and_a_better_one_named():
    result = decided(lambda f: 1.5 if f["K"] >= 96 else 0.8, predicate="K >= 64")
    assert (result["verdict"], result["search"]["predicate"]) == ("do not land", "K >= 96")
    assert "better predicate" in result["reason"]


def test_a_wrong_result_anywhere_stops_everything():
    assert decided(lambda f: 2, unsafe=True, failure="it was wrong")["verdict"] == "do not land"


def test_every_repeat_must_clear_the_noise_floor():
    repeats = ([1.3, 1.3, 1.25], [1.3, 1.3, 1.15], [0.7, 0.8, 0.7], [0.7, 0.9, 0.7])
    shapes = [Observed("s", {}, 1, 1, each, noise=1.2) for each in repeats]
    rows = analyse(Comparison({}, shapes), 0.02, None)["rows"]
    assert [row["standing"] for row in rows] == ["improved", "neutral", "regressed", "neutral"]


def test_many_repeats_find_a_regression_although_one_strays():
    shapes = [Observed("s", {}, 1, 1, [0.9] * count + [1.01]) for count in (2, 29)]
    result = analyse(Comparison({}, shapes), 0.05, None)
    assert [row["standing"] for row in result["rows"]] == ["neutral", "regressed"]
    assert "1 of the neutral shapes are slower" in result["notes"][0]


@pytest.mark.parametrize("count", [6, 12, 24])
def test_noise_in_a_short_list_is_rarely_taken_for_a_region(count):
    chance, regions = random.Random(count), 0
    for _ in range(100):
        shapes = [{name: chance.randrange(1, 4096) for name in "MNK"} for _ in range(count)]
        regions += decided(lambda f: chance.lognormvariate(0, 0.05), shapes)["region"] is not None
    assert regions <= 5


@pytest.mark.parametrize(
    ("wins", "losses", "words"),
    [
        (2, 9, "too few to hold one out"),
        (3, 2, "luck often gives"),
        (4, 4, "Where M >= 4, 4 of 4"),
        (3, 20, "Where M >= 20, 3 of 3"),
        (8, 1, "Where M >= 1, 8 of 8"),
    ],
)
def test_a_region_needs_enough_shapes(wins, losses, words):
    shapes = [{"M": m} for m in range(wins + losses)]
    result = decided(lambda f: 1.5 if f["M"] >= losses else 0.8, shapes)
    assert words in result["reason"]
    assert (result["verdict"] == "do not land") is not words.startswith("Where")


def test_a_region_whose_small_losses_outweigh_its_wins_does_not_land():
    shapes = [{"M": m} for m in range(60)]
    result = decided(lambda f: 0.5 if f["M"] < 20 else 0.96 if f["M"] % 4 else 1.06, shapes)
    assert (result["verdict"], result["region"]) == ("do not land", None)
    assert "outweigh" in result["search"]["objection"]


def test_one_win_under_two_labels_is_still_isolated():
    shapes = [Observed("s", {"M": 1}, 2, 1, [2], label=label) for label in "ab"]
    result = analyse(Comparison({}, shapes), 0.05, None)
    assert (result["improved"], result["verdict"]) == (2, "do not land")


def test_a_dispatcher_that_slows_its_fallback_does_not_land():
    shapes = [Observed(f"M={m}", {"M": m}, 2, 1, [2]) for m in (2, 3, 4)]
    shapes.append(Observed("M=1", {"M": 1}, 1, 2, [0.5], dispatch="fallback"))
    result = analyse(Comparison({}, shapes), 0.05, Predicate("M > 1"))
    assert result["verdict"] == "do not land" and "falls back" in result["reason"]
