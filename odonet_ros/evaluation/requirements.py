"""Requirements on metrics (`--require`), which turn an evaluation into a regression test."""

from __future__ import annotations

import difflib
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from odonet_ros.errors import InputError
from odonet_ros.evaluation.metrics import compute_metrics

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_PATTERN = re.compile(r"(?:(.+)\.)?(\w+)([<>]=?)(-?(?:\d+\.?\d*|\.\d+))")


class Requirement(NamedTuple):
    """A bound on one overall metric of one tracker."""

    tracker: str
    metric: str
    comparison: str
    bound: float

    @classmethod
    def from_option(cls, text: str, tracker_names: Sequence[str]) -> Requirement:
        """Parse `[TRACKER.]METRIC>=NUMBER`. The tracker defaults to `tracker_names[0]`."""
        if not (match := _PATTERN.fullmatch("".join(text.lower().split()))):
            raise InputError(f"--require must be like 'auc>=0.6', in quotes; got '{text}'")
        tracker, metric, comparison, bound = match.groups(tracker_names[0])
        for name, valid_names in ((tracker, tracker_names), (metric, list(compute_metrics([])))):
            if name not in valid_names:
                suggestions = difflib.get_close_matches(name, valid_names, n=3) or valid_names
                raise InputError(f"--require: unknown name '{name}'; try {', '.join(suggestions)}")
        return cls(tracker, metric, comparison, float(bound))

    def describe_violation(self, summary: dict[str, Any]) -> str | None:
        """Return an error message, or None if `summary` complies. A null metric never does."""
        value = summary["trackers"].get(self.tracker, {}).get("overall", {}).get(self.metric)
        if value is not None and _COMPARISONS[self.comparison](value, self.bound):
            return None
        actual = "was not measured" if value is None else f"is {value:.4g}"
        return f"{self.tracker}.{self.metric} {actual}; required: {self.comparison} {self.bound:g}"
