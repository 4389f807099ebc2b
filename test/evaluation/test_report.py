"""The report's failures and timelines, and the page in Chromium."""

import re
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros.evaluation import glossary
from odonet_ros.evaluation.metrics import compute_metrics
from odonet_ros.evaluation.report import render_report
from odonet_ros.evaluation.run_recorder import RunRecorder
from odonet_ros.evaluation.run_report import describe_run
from odonet_ros.evaluation.runs import CAUSES
from odonet_ros.evaluation.scenarios import NO_BOX, Phase, Sample
from odonet_ros.evaluation.thumbnails import render_thumbnail
from odonet_ros.evaluation.timeline import Timeline
from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.io.source_types import TimedImage
from odonet_ros.tracking import Drift, Estimate, Level, State

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FRAME = Frame.from_image(np.full((360, 640, 3), 128, np.uint8))
TARGET, DISTRACTOR = Box(300, 170, 11, 8), Box(40, 300, 11, 8)
ESTIMATES = {
    "t": (State.TRACKING, TARGET, Drift()),
    "w": (State.TRACKING, TARGET, Drift(0.6, Level.WARNING, ("rival", "odd_motion"))),
    "x": (State.TRACKING, DISTRACTOR, Drift()),
    "u": (State.UNCERTAIN, DISTRACTOR, Drift(0.9, Level.CRITICAL, ("care_disagrees", "future"))),
    "l": (State.LOST, None, Drift(1, Level.CRITICAL, ("lost",))),
}


def record_run(codes, label_stride=1):
    """Return a run at 10 Hz from 100 s, with one key of `ESTIMATES` per frame."""
    recorder = RunRecorder()
    for index, code in enumerate(codes):
        image, (state, box, drift) = TimedImage(FRAME, 100 + index / 10), ESTIMATES[code]
        label = (NO_BOX, Phase.UNLABELLED) if index % label_stride else (np.array(TARGET),)
        estimate = Estimate(image.stamp, 1, state, box, 0.9, drift=drift)
        recorder.record_frame(estimate, Sample(image, *label))
    return recorder.build_run()


def get_band_intervals(timeline, label):
    """Return the label's [left, right] positions, in percent."""
    path = "".join(chart.paths.get(label, "") for chart in timeline.charts)
    return [list(map(float, pair)) for pair in re.findall(r"M([\d.]+) 0H([\d.]+)", path)]


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("tttwwxxxxxtt", ("Box off the target", 0.2, ["rival", "odd_motion"])),
        ("tttttxxxxxxxxxuu", ("Box off the target", -0.9, ["care_disagrees"])),
        ("tttttxxxxxtt", ("Box off the target", None, [])),
        ("tttttllllltt", ("Lost a visible target", 0, ["lost"])),
        ("ttttwllllltt", ("Lost a visible target", 0.1, ["rival", "odd_motion"])),
    ],
)
def test_failure_has_its_time_warning_lead_and_causes(codes, expected):
    (failure,) = describe_run(record_run(codes), first_stamp=90).failures
    assert (failure.frame_index, failure.start_s) == (5, pytest.approx(10.5))
    assert (failure.title, failure.lead_s and round(failure.lead_s, 3), failure.causes) == expected


def test_off_target_frames_are_not_shown_as_tracking():
    timeline = describe_run(record_run("ttxxxxxltt"), 100).timeline
    assert get_band_intervals(timeline, "tracking") == [[0, 20], [80, 100]]
    assert get_band_intervals(timeline, "off target") == [[20, 70]]
    assert [marker[:2] for marker in timeline.markers] == [pytest.approx((20, 60))]


def test_unlabelled_run_lists_losses_and_is_never_off_target():
    report = describe_run(record_run("tlllllxxlxxllllll", label_stride=100), 100)
    assert [(each.title, each.frame_index) for each in report.failures] == [
        ("Lost the target", 1),
        ("Lost the target", 11),
    ]
    assert not get_band_intervals(report.timeline, "off target")


@given(
    st.lists(st.tuples(st.sampled_from("txl"), st.integers(1, 8)), max_size=6),
    st.sampled_from([1, 3, 100]),
)
def test_every_counted_failure_has_a_marker_and_an_image(segments, label_stride):
    run = record_run("t" + "".join(code * count for code, count in segments), label_stride)
    report = describe_run(run, 100)
    assert all(failure.jpeg for failure in report.failures)
    assert len(report.timeline.markers) == len(report.failures)
    if run.is_labelled.sum() > 1:
        assert len(report.failures) == compute_metrics([run])["failures"]


@pytest.mark.parametrize("estimate", [DISTRACTOR, Box(315, 170, 11, 8), Box(600, -20, 900, 60)])
def test_thumbnail_shows_both_boxes(estimate):
    jpeg = render_thumbnail(FRAME, TARGET, TARGET, estimate)
    blue, green, red = cv2.split(cv2.imdecode(np.frombuffer(jpeg, "u1"), 1).astype(int))
    assert blue.shape == (480, 480)
    assert min((green - red > 60).sum(), (red - green > 60).sum()) > 40


def test_long_line_is_decimated_but_keeps_its_spike_and_gap():
    values, timeline = np.zeros(100_000), Timeline(0, 100_000)
    values[12_345], values[50_000] = 1, np.nan
    timeline.add_lines("", {"range": (np.arange(100_000), values)}, (0, 1))
    path = timeline.charts[0].paths["range"]
    assert (path.count("M"), path.count(",0.0")) == (2, 1)
    assert path.count(",") < 2010


def test_every_drift_cause_is_explained():
    assert set(glossary.DRIFT_CAUSES) == set(CAUSES[1:])


@pytest.mark.skipif(not CHROMIUM, reason="needs a browser: apt install chromium")
def test_page_fits_a_phone_and_loads_nothing(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs requirements/dev.txt")
    name, run = "a-long-sequence-name" * 3, record_run("tttwwxxxxx" + "t" * 20 + "lllll")
    row = {key: None if np.isnan(value) else value for key, value in compute_metrics([run]).items()}
    tracker = {"description": "", "overall": row, "sequences": {name: row}}
    path = tmp_path / "report.html"
    path.write_text(render_report({"trackers": {"odonet": tracker}}, {"odonet": {name: run}}))
    with playwright.sync_playwright() as driver:
        browser, urls = driver.chromium.launch(executable_path=CHROMIUM), []
        page = browser.new_page(viewport={"width": 360, "height": 640}, is_mobile=True)
        page.on("request", lambda request: urls.append(request.url))
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert "Area under the success curve" in page.locator("dl").inner_text()
        page.locator(".markers a", has_text="1").click()
        assert "a similar object is nearby" in page.locator(":target").inner_text()
        assert page.locator(":target img").bounding_box()["width"] > 300
        assert page.locator(".axis span").first.bounding_box()["height"] >= 13
    assert [url for url in urls if not url.startswith("data:")] == [path.as_uri()]
