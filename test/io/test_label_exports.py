"""Exports of CVAT and Label Studio, in the layouts that their exporters write."""

import csv
import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros.errors import InputError
from odonet_ros.io.annotations import RecordingInfo, read_labels

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
VIDEO = RecordingInfo(width=200, height=100, fps=10, length=8, image_names=[])
IMAGES = VIDEO._replace(length=3, image_names=["1.png", "2.png", "10.png"])


@pytest.fixture(scope="module")
def read_export(tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "export"

    def write_and_read(text, recording=VIDEO, **options):
        path.write_text(text)
        return read_labels(path, inspect_recording=lambda: recording, **options)

    return write_and_read


def get_left_by_frame(labels):
    """Return each labelled frame's x, or None where the target is absent."""
    frames = range(len(labels.boxes)) if labels.frames is None else labels.frames.tolist()
    lefts = [None if np.isnan(x) else round(x, 6) for x in labels.boxes[:, 0].tolist()]
    return dict(zip(frames, lefts, strict=True))


def format_cvat(*elements, step=1, size=(200, 100)):
    size = size and "<original_size><width>{}</width><height>{}</height></original_size>".format(
        *size
    )
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version><meta><task>'
        f"<stop_frame>7</stop_frame><frame_filter>{f'step={step}' * (step > 1)}</frame_filter>"
        f"{size}</task></meta>{''.join(elements)}</annotations>"
    )


def format_cvat_box(x, **attributes):
    attributes |= {"occluded": 0, "xtl": x, "ytl": "20.00", "xbr": x + 30, "ybr": "30.00"}
    return "<box {}></box>".format(" ".join(f'{k}="{v}"' for k, v in attributes.items()))


def format_cvat_track(track_id, label, left_by_frame):
    boxes = (
        format_cvat_box(x or 0, frame=frame, keyframe=1, outside=int(x is None))
        for frame, x in left_by_frame.items()
    )
    return f'<track id="{track_id}" label="{label}" source="manual">{"".join(boxes)}</track>'


CAR = format_cvat_track(0, "car", {1: 11, 2: 12, 3: None, 5: 15, 6: None})
CAR_LEFTS = {1: 11, 2: 12, 3: None, 4: None, 5: 15, 6: None, 7: None}


def test_cvat_track_is_absent_while_outside(read_export):
    labels = read_export(format_cvat(CAR))
    assert get_left_by_frame(labels) == CAR_LEFTS
    assert labels.boxes[0].tolist() == [11, 20, 30, 10]


def test_cvat_frames_between_steps_are_unlabelled(read_export):
    text = format_cvat(format_cvat_track(0, "car", {1: 11, 3: 13, 5: None}), step=2)
    assert get_left_by_frame(read_export(text)) == {1: 11, 3: 13, 5: None, 7: None}


def test_cvat_single_boxes_are_sparse_labels_of_one_target(read_export):
    tracks = [format_cvat_track(i, "car", {i: 10 + i, i + 1: None}) for i in (0, 1, 4)]
    assert get_left_by_frame(read_export(format_cvat(*tracks))) == {0: 10, 1: 11, 4: 14}


def test_cvat_target_is_selected_by_id_or_class(read_export):
    text = format_cvat(
        format_cvat_track(0, "car", {0: 10, 1: 11, 2: None}),
        format_cvat_track(1, "dog", {0: 50, 1: 51}),
        format_cvat_track(2, "car", {6: 16, 7: 17}),
    )
    with pytest.raises(InputError, match=r"give --target: 0 \(car\), 1 \(dog\), 2 \(car\)"):
        read_export(text)
    assert get_left_by_frame(read_export(text, target="1")) == {0: 50, 1: 51}
    joined = get_left_by_frame(read_export(text, target="car"))
    assert list(joined.values()) == [10, 11, None, None, None, None, 16, 17]


def test_cvat_box_is_rotated_about_its_centre_and_scaled_to_the_recording(read_export, caplog):
    image = (
        f'<image id="2" name="frame_000002">{format_cvat_box(10, label="car", rotation=90)}</image>'
    )
    labels = read_export(format_cvat(image, size=(400, 200)))
    np.testing.assert_allclose(labels.boxes, [[10, 5, 5, 15]])
    assert (labels.frames.tolist(), "from 400x200 to 200x100" in caplog.text) == ([2], True)


def test_cvat_images_are_matched_by_name_and_not_by_lexicographic_index(read_export):
    images = [
        f'<image id="{index}" name="a/{number}.png">{format_cvat_box(number, label="car")}</image>'
        for index, number in enumerate((1, 10, 2))
    ]
    labels = read_export(format_cvat(*images, size=""), IMAGES)
    assert get_left_by_frame(labels) == {0: 1, 1: 2, 2: 10}
    with pytest.raises(InputError, match="export it as 'CVAT for images'"):
        read_export(format_cvat(CAR, size=""), IMAGES)


@pytest.mark.parametrize(
    ("name", "text"), [("annotations.xml", format_cvat(CAR)), ("gt/gt.txt", "2,1,11,2,3,4,1,1,1.0")]
)
def test_cvat_archive_is_read_directly(tmp_path, name, text):
    with zipfile.ZipFile(tmp_path / "task.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("gt/labels.txt", "car")
        archive.writestr(name, text)
    assert get_left_by_frame(read_labels(tmp_path / "task.zip"))[1] == 11


def create_rectangle(x, **fields):
    return {"x": x, "y": 20, "width": 10, "height": 40, "rotation": 0, **fields}


def create_video_track(keyframes, rate_hz=10, frame_count=8):
    sequence = [
        create_rectangle(x, frame=frame, enabled=enabled, time=frame / rate_hz)
        for frame, x, enabled in keyframes
    ]
    duration_s = frame_count / rate_hz
    return {
        "framesCount": frame_count,
        "duration": duration_s,
        "sequence": sequence,
        "labels": ["car"],
    }


def format_json(tasks):
    """`tasks` are pairs of a task's data and the values of its regions."""
    cancelled = {"was_cancelled": True, "result": [{"value": create_rectangle(99)}]}
    return json.dumps(
        [
            {"data": data, "annotations": [cancelled, {"result": [{"value": v} for v in values]}]}
            for data, values in tasks
        ]
    )


def format_json_min(tasks):
    return json.dumps([{**data, "box": values, "annotator": 1} for data, values in tasks], indent=2)


def format_csv(tasks):
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["annotation_id", "annotator", "box", "id", "lead_time", *tasks[0][0]])
    writer.writerows([1, "1", json.dumps(values), 1, 9.5, *data.values()] for data, values in tasks)
    return text.getvalue()


each_label_studio_format = pytest.mark.parametrize(
    "format_export", [format_json, format_json_min, format_csv]
)


@each_label_studio_format
def test_label_studio_keyframes_are_interpolated_within_lifespans(read_export, format_export):
    track = create_video_track([(1, 10, True), (3, 20, False), (6, 40, True)])
    labels = read_export(format_export([({"video": "/data/a.mp4"}, [track])]))
    assert list(get_left_by_frame(labels).values()) == [20, 30, 40, None, None, 80, 80, 80]
    assert (labels.frames, labels.boxes[0].tolist()) == (None, [20, 20, 20, 40])


def test_label_studio_frames_at_another_rate_are_assigned_by_time(read_export, caplog):
    # At 24 Hz, frame 13 is at 0.5 s, where the 10 Hz video shows its frame of index 5.
    track = create_video_track([(1, 10, True), (13, 35, False)], rate_hz=24, frame_count=20)
    text = format_json([({"video": "a.mp4"}, [track])])
    lefts = get_left_by_frame(read_export(text))
    assert (lefts[0], lefts[5], lefts[6], len(lefts)) == (20, 70, None, 8)
    assert "counts frames at 24 Hz" in caplog.text
    with pytest.raises(InputError, match=r"video of 0\.83 s, but the recording lasts 0\.27 s"):
        read_export(text, VIDEO._replace(fps=30))


@each_label_studio_format
def test_label_studio_images_are_matched_by_name(read_export, format_export):
    tasks = [
        (
            {"image": "/data/upload/1/8a3b2c1d-10.png"},
            [create_rectangle(30, rectanglelabels=["a"])],
        ),
        (
            {"image": "/data/local-files/?d=x%2F1.png"},
            [create_rectangle(50, rectanglelabels=["a"], rotation=90)],
        ),
    ]
    labels = read_export(format_export(tasks), IMAGES)
    assert labels.frames.tolist() == [0, 2]
    np.testing.assert_allclose(labels.boxes, [[60, 20, 40, 20], [60, 20, 20, 40]])
    with pytest.raises(InputError, match="evaluate the directory of the labelled images"):
        read_export(format_export(tasks), VIDEO)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_cvat(CAR)[:-20], "as CVAT XML"),
        (format_cvat(CAR.replace("xtl", "x")), "lacks the attribute 'xtl'"),
        ("<annotation><object/></annotation>", "expected the root element <annotations>"),
        (format_cvat(CAR).replace(">7<", f">{10**12}<"), "frames, over the limit"),
        ('{"images": [], "annotations": []}', "it has no rectangle"),
        ('[{"box": [{"width": 1}]}]', "x: Field required"),
        (format_json_min([({}, [create_video_track([(1, 1, True)])])] * 2), "got 2 tasks"),
    ],
    ids=range(7),
)
def test_invalid_export_error_names_the_cause(read_export, text, message):
    with pytest.raises(InputError, match=message):
        read_export(text)


@given(
    text=st.sampled_from(
        [format_cvat(CAR), format_json([({}, [create_video_track([(1, 9, True), (3, 9, False)])])])]
    ),
    position=st.floats(0, 1),
    insertion=st.sampled_from(["", "-", "9e999", "0", '"', "null", "[", "<"]),
)
def test_corrupt_export_is_read_or_rejected(read_export, text, position, insertion):
    index = round(position * len(text))
    with suppress(InputError):
        boxes = read_export(text[:index] + insertion + text[index + 1 :]).boxes
        assert (np.isnan(boxes).all(1) | (boxes[:, 2:] > 0).all(1)).all()
