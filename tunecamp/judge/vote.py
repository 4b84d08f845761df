"""The `vote` fallback: a bucket takes the config that most of its confirmed pins have."""

from collections import defaultdict
from collections.abc import Sequence

from tunecamp.jobs import config_id
from tunecamp.judge.evidence import Evidence
from tunecamp.judge.verdict import Verdict
from tunecamp.settings import Rule
from tunecamp.store.state import PlannedEntry


def may_vote(pin: PlannedEntry, bucket: PlannedEntry) -> bool:
    """Whether the pin's M is in the bucket's range. Every pin votes on an open-ended entry."""
    if pin.table != bucket.table or not pin.pinned or not pin.claim:
        return False
    return bucket.m_to is None or bucket.m_from <= pin.claim[0].m <= bucket.m_to


def vote(entry: PlannedEntry, pins: Sequence[Verdict], evidence: Evidence, rule: Rule) -> Verdict:
    """The verdict on a bucket or `any`, from the verdicts on its table's pins."""
    ballots = [pin for pin in pins if pin.reason == "confirmed" and may_vote(pin.entry, entry)]
    by_config: dict[str, list[Verdict]] = defaultdict(list)
    for ballot in ballots:
        by_config[config_id(ballot.config)].append(ballot)
    voters: list[Verdict] = max(by_config.values(), key=len, default=[])
    tally = f"{len(voters)} of {len(ballots)} confirmed pins agree"

    def inherited(because: str) -> Verdict:
        return Verdict(entry, "inherited", "too_few_votes", f"{tally}{because}")

    if len(voters) < rule.min_votes or 2 * len(voters) <= len(ballots):
        return inherited(f"; a majority of at least {rule.min_votes} is needed")
    config = voters[0].config
    if unmeasured := set(entry.readers).difference(*(voter.entry.readers for voter in voters)):
        return inherited(f", but none was measured in {', '.join(sorted(unmeasured))}")
    if config == entry.donor:
        return Verdict(entry, "inherited", "no_better_candidate", f"{tally} on the donor's config")
    if objection := evidence.state.pick(entry).ruled_out.get(config_id(config)):
        detail = f"{tally}, but the family's `skip` rules their config out here: {objection}"
        return Verdict(entry, "inherited", "invalid", detail, config)
    if not evidence.launches_at_limit(entry, config):
        detail = f"{tally}, but their config cannot launch at the top of the range"
        return Verdict(entry, "inherited", "invalid", detail, config)
    names = [str(voter.entry.entry) for voter in voters]
    return Verdict(entry, "tuned", "voted", tally, config, voters=names)
