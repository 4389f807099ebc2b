"""A pytest plugin, loaded by `.ci/run`, that turns each unexpected skip into a failure."""

from collections.abc import Generator

import pytest

Report = pytest.TestReport | pytest.CollectReport

# A skip is expected if its reason contains one of these.
EXPECTED_SKIP_REASONS = (
    "a GPU",
    "needs real recordings in ../shared",
    "ODONET_ARDUPILOT_SITL",
    # ROS packages that have no wheel:
    "cv_bridge",
    "mavros_msgs",
    "px4_msgs",
    "tf2_msgs",
    "vision_msgs",
)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, Report, Report]:
    return _fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, Report, Report]:
    return _fail_unexpected_skip((yield))


def _fail_unexpected_skip(report: Report) -> Report:
    if report.skipped and not hasattr(report, "wasxfail"):
        path, line_number, reason = report.longrepr
        if not any(expected in reason for expected in EXPECTED_SKIP_REASONS):
            report.outcome = "failed"
            report.longrepr = f"{path}:{line_number}: not in EXPECTED_SKIP_REASONS: {reason}"
    return report
