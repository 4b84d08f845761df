"""Predicts from an entry's own trials which untried configs are most worth a trial.

The model is a Gaussian process. It expects two configs to have similar scores, and the more so the
fewer steps lie between them. A config is worth its *expected improvement*, which is how much it is
likely to add to the best score. That is high beside a good config, and also where little is known,
so the search does not stay on the first peak that it finds.

A config's *loss* is the logarithm of the best score over its own.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tunecamp.search.space import Positions, Space

Floats: TypeAlias = NDArray[np.float64]

_STEP_DECAY = 0.25
"""With each step between two configs, the logarithm of their correlation falls by this much."""
_WORST_LOSS = 0.3
"""Larger losses count as this one, since it does not matter how bad a bad config is."""
_USUAL_LOSS = 0.16
"""A config of which nothing is known is expected to lose this much, give or take as much again."""
_USUAL_WEIGHT = 0.5
"""If an entry's own losses are smaller, they count too, and the usual one as this many trials."""
_TRIAL_NOISE = 0.01


class ScoreModel:
    """What some untried configs of an entry are expected to score."""

    def __init__(
        self, space: Space, scores: Sequence[float], tried: Positions, untried: Positions
    ) -> None:
        """`scores` are those of the `tried` configs. A config that failed has a score of 0."""
        self._space, self._untried = space, untried
        self._best = max(scores) or 1.0
        losses = -np.log(np.maximum(np.array(scores) / self._best, math.exp(-_WORST_LOSS)))
        squares = losses @ losses + _USUAL_WEIGHT * _USUAL_LOSS**2
        self._usual_loss = min(_USUAL_LOSS, math.sqrt(squares / (len(losses) + _USUAL_WEIGHT)))
        self._noise = (_TRIAL_NOISE / self._usual_loss) ** 2
        among_tried = self._correlations(tried, tried) + self._noise * np.eye(len(losses))
        # This makes the trials independent, so that what each says of a config can be added up.
        whitening = np.linalg.inv(np.linalg.cholesky(among_tried))
        self._explained = whitening @ self._correlations(tried, untried)
        self._losses = self._usual_loss + whitening @ (losses - self._usual_loss) @ self._explained
        self._unexplained = 1 - (self._explained**2).sum(axis=0)

    def expected_improvements(self, least_score: float) -> Floats:
        """For each untried config, the mean of what it would add to the log of the best score.

        Only what it adds above `least_score` counts.
        """
        from scipy.special import ndtr  # SciPy is slow to import.

        deviations = self._usual_loss * np.sqrt(np.maximum(self._unexplained, 1e-9))
        z = -(self._losses + math.log(max(1.0, least_score / self._best))) / deviations
        improvements: Floats = deviations * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(math.tau))
        return improvements

    def expect_trial(self, index: int) -> None:
        """Notes that an untried config will be tried, which makes those near it worth less."""
        shared = self._correlations(self._untried[index : index + 1], self._untried)[0]
        shared -= self._explained[:, index] @ self._explained
        shared /= math.sqrt(max(self._unexplained[index], 0) + self._noise)
        self._explained = np.vstack([self._explained, shared])
        self._unexplained -= shared**2

    def _correlations(self, starts: Positions, ends: Positions) -> Floats:
        correlations: Floats = np.exp(-_STEP_DECAY * self._space.steps(starts, ends, metric=True))
        return correlations
