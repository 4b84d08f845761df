"""Times the configs that will ship against torch's own operator. No verdict uses these rows."""

from tunecamp.campaign.results import Results
from tunecamp.campaign.run import CampaignRun
from tunecamp.jobs import TORCH, Job
from tunecamp.store.state import TUNING_STACK


def measure_torch(run: CampaignRun) -> None:
    """Times torch on a few pins of each family, spread over M.

    Only a few are timed because the vendor's library tunes itself anew for each shape.
    """
    state, rounds = run.records.state, run.records.state.timing.rounds
    by_family: dict[str, list[Job]] = {}
    for verdict in Results(run.records, state.rule).shipping:
        entry = verdict.entry
        checkable = entry.pinned and entry.claim and not entry.cross_checked
        if checkable and verdict.status in ("tuned", "inherited"):
            job = Job("torch", entry.family, entry.claim[0], TORCH, verdict.config, rounds)
            by_family.setdefault(entry.family, []).append(job)
    batches = [_spread(jobs, state.timing.torch_shapes) for jobs in by_family.values()]
    # One shape shows whether torch has an operator for the family at all.
    firsts = [job for jobs in batches for job in jobs[:1]]
    rows = run.bench.measure(TUNING_STACK, firsts, "Find torch's operators")
    rest = [job for jobs in batches for job in jobs if rows[jobs[0].key].status == "ok"]
    run.bench.measure(TUNING_STACK, rest, "Time against torch")


def _spread(jobs: list[Job], count: int) -> list[Job]:
    """Returns at most `count` of the jobs, evenly spaced in order of M."""
    jobs, count = sorted(jobs, key=lambda job: job.case.m), min(count, len(jobs))
    return [jobs[(2 * index + 1) * len(jobs) // (2 * count)] for index in range(count)]
