"""Guesses the time of a config that has not been timed on a problem, to spare its calibration."""

from tunecamp.family import Config
from tunecamp.jobs import Job, config_id


class TimeGuesses:
    """Remembers the times of one worker's jobs. A guess only chooses a span's number of calls."""

    def __init__(self) -> None:
        self._quickest_us: dict[tuple[str, str], float] = {}
        self._any_dtype_us: dict[tuple[object, ...], float] = {}

    def guess_us(self, job: Job, config: Config) -> float | None:
        """A trial is mostly near the problem's best, and a config's time is alike in any dtype."""
        if job.brief:
            return self._quickest_us.get((job.family, job.case.id))
        return self._any_dtype_us.get(_in_any_dtype(job, config))

    def note(self, job: Job, config: Config, time_us: float) -> None:
        problem = job.family, job.case.id
        self._quickest_us[problem] = min(time_us, self._quickest_us.get(problem, time_us))
        if not job.brief:
            self._any_dtype_us[_in_any_dtype(job, config)] = time_us


def _in_any_dtype(job: Job, config: Config) -> tuple[object, ...]:
    return job.family, job.case.problem.shape, job.case.layout, config_id(config)
