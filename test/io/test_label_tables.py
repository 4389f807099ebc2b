"""Tables of boxes: dialects, MOT, frame numbering, units and size limits."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros import limits
from odonet_ros.errors import InputError
from odonet_ros.io.annotations import RecordingInfo, check_plausibility, read_labels

RECORDING = RecordingInfo(width=640, height=360, fps=10, length=16, image_names=[])


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, *arguments, **options):
        path = tmp_path / "boxes.txt"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_labels(path, *arguments, inspect_recording=lambda: RECORDING, **options)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2,3,4\nnan,nan,nan,nan\n",
        "\ufeff1.5\t2\t3\t4\r\n0\t0\t0\t0\r\n\r\n",
        "x,y,w,h\n1.5, 2, 3, 4,\n,,,\nNaN,NaN,NaN,NaN",
        '"1,5";2;3;4\n1;1;0;0\n',
        '"1,5",2,3,4\r1,1,0,0\r',
        "1,5\t2\t3\t4\n0\t0\t0\t0\n",
        "Flight 7\nFrame;Height;Width (px);X;Y\n1;4;3;1,5;2\n2;;;;\n",
        "x,y,w,h,note\npx,px,px,px\n1.5,2,3,4,checked\n,,,,hidden\n",
        "x1,y1,x2,y2\n1.5,2,3.5,5\nnan,nan,nan,nan\n",
        'x,note,y,w,h\n"1.5","red, left",2,3,4\n,hidden,,,\n',
        'x,note,y,w,h\n1.5,"two\nlines",2,3,4\n,hidden,,,\n',
        "frame,label,x,y,w,h\n0,rider; far,1.5,2,3,4\n1,rider,,,,\n",
        '"1.5,2,3,4"\n"nan,nan,nan,nan"\n',
        "0,1.5,2,3,4\n1,,,,\n",
        "  1.5   2 3 4 0.9 \n0\n",
        "1.5,2,3,4\n0\t0\t0\t0\n",
        "3,2,4.5,4,3,6,1.5,4\n2\n",
    ],
)
def test_box_files_in_common_dialects_are_parsed(read_text, text):
    labels = read_text(text)
    np.testing.assert_array_equal(labels.boxes, [[1.5, 2, 3, 4], [np.nan] * 4])
    assert labels.frames is None


@given(
    boxes=st.lists(st.lists(st.integers(1, 9999), min_size=4, max_size=4), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t "),
    decimal_separator=st.sampled_from(".,"),
    note=st.text(",;\t a1'", max_size=6),
)
def test_text_cells_and_dialect_do_not_change_boxes(
    tmp_path_factory, boxes, delimiter, decimal_separator, note
):
    rows = [[f'"{note}"', *(f'"{n}{decimal_separator}5"' for n in box)] for box in boxes]
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_text("\n".join(map(delimiter.join, [["note", *"xywh"], *rows])))
    np.testing.assert_array_equal(read_labels(path).boxes, np.add(boxes, 0.5))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,3,4\n1,2,x,4\n", "line 2"),
        ("t;h;w;x;y\nn/a;1,5;2;3;4\n", "line 2: expected numbers; got 'n/a;1,5;2;3;4'"),
        ("t,x,y,w,h\n,1,2,3,4\n", "line 2: expected a stamp"),
        ("t,x,y,w,h\n0,1,2,3,4\n0,1,2,3,4\n", "requires a unique stamp"),
        ("h,w,y,x\n\n1,,3,4\n", "line 3: expected all four cells .* got '1,,3,4'"),
        ("1,1,,2,3,4,1,1,1\n2,1,1,2,3,4,1,1,1\n", "line 1: expected a number in each cell"),
        ("t,x,y,w\n0,1,2,3\n", "no complete box"),
        ('x,y,w,h\n"1,200.5",2,3,4\n', "line 2: expected numbers"),
        ('x,y,w,h,note\n1,2,3,4,"open\n1,2,3,4,\n', "line 2: expected valid CSV"),
        ("1,5;2;3;4\n1.200;2;3;4\n", "1.200 is ambiguous"),
        ("999;2;3;4\n1.200;2;3;4\n", "1.200 is ambiguous"),
        ('999,2,3,4\n"1,200",2,3,4\n', "1,200 is ambiguous"),
        ("1.5\t2\t3\t4\r\n1\t2\t3\t1,200\r\n", "1,200 is ambiguous"),
        ("frame,x,y,w,h\n0.5,1,2,3,4\n", "must be integers"),
        ("frame,x,y,w,h\n0,1,2,3,4\n0,1,2,3,4\n", "2 boxes at frame index 0"),
        ("1,2,3\n", "line 1: expected x,y,w,h.* got '1,2,3'"),
        ("1,5,5,3,4,0.9\n", "a header that names the columns"),
        ("1,2,3,4".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_box_file_error_names_the_cause(read_text, content, message):
    with pytest.raises(InputError, match=message):
        read_text(content)


@pytest.mark.parametrize(
    ("header", "tail"),
    [
        ("frame,id,x,y,w,h,conf,class,visibility\n", "1,1,1.0"),
        (
            "<frame>, <id>, <bb_left>, <bb_top>, <bb_width>, <bb_height>, <conf>, x, y, z\n",
            "1,-1,-1,-1",
        ),
        ("", "1,1,1.0"),
        ("", "1,-1,-1,-1"),
        ("", "0.9,1"),
        ("", "1"),
    ],
)
@pytest.mark.parametrize("omitted", [(), (6, 7, 14, 15), (14, 15), (0,)])
def test_mot_frames_count_from_one_with_or_without_gaps(read_text, caplog, header, tail, omitted):
    indices = [index for index in range(16) if index not in omitted]
    labels = read_text(header + "".join(f"{i + 1},1,{200 + i},20,30,40,{tail}\n" for i in indices))
    assert labels.boxes.tolist() == [[200 + index, 20, 30, 40] for index in indices]
    assert labels.frames.tolist() == indices if omitted else labels.frames is None
    assert not caplog.text


@pytest.mark.parametrize("header", ["", "frame,id,x,y,w,h,conf,class,visibility\n"])
def test_mot_target_is_selected_by_id_without_its_ignored_rows(read_text, header):
    text = header + "1,1,1,1,9,9,1,1,1\n2,7,2,2,9,9,1,1,1\n3,7,3,3,9,9,0,1,1\n4,7,4,4,9,9,1,1,0\n"
    with pytest.raises(InputError, match="has 2 targets; give --target: 1, 7"):
        read_text(text)
    with pytest.raises(InputError, match=r"--target must be one of 1, 7 .* got '8'"):
        read_text(text, target="8")
    labels = read_text(text, target="7")
    assert (labels.frames.tolist(), labels.boxes[:, 0].tolist()) == ([1, 3], [2, 4])


@pytest.mark.parametrize(
    ("numbers", "first_frame", "expected_indices", "is_warned"),
    [((0, 5), None, [0, 5], False), ((1, 5), None, [1, 5], True), ((1, 5), 1, [0, 4], False)],
)
def test_ambiguous_frame_numbering_is_reported(
    read_text, caplog, numbers, first_frame, expected_indices, is_warned
):
    text = "frame,x,y,w,h\n" + "".join(f"{number},1,2,3,4\n" for number in numbers)
    assert read_text(text, first_frame=first_frame).frames.tolist() == expected_indices
    assert ("give --first-frame 1" in caplog.text) == is_warned


@pytest.mark.parametrize(
    ("text", "box_format", "units"),
    [
        ("25,50,12.5,10", "xywh", "percent"),
        ("x (%),y (%),w (%),h (%)\n25,50,12.5,10", "xywh", None),
        ("25,50,37.5,60", "corners", "percent"),
        ("0 0.3125 0.55 0.125 0.1", "centres", "fraction"),
    ],
)
def test_relative_units_are_converted_to_pixels(read_text, text, box_format, units):
    np.testing.assert_allclose(read_text(text, box_format, units=units).boxes, [[160, 180, 80, 36]])


def test_undeclared_relative_units_are_reported(read_text, tmp_path, caplog):
    with pytest.raises(InputError, match="may be percentages"):
        check_plausibility(tmp_path, read_text("25.3,50,12.5,10"), 640, 360)
    with pytest.raises(InputError, match="give --units fraction"):
        check_plausibility(tmp_path, read_text("0.25,0.5,0.1,0.1"), 640, 360)
    check_plausibility(tmp_path, read_text("25.3,50,12.5,10", units="pixels"), 640, 360)
    assert not caplog.text
    check_plausibility(tmp_path, read_text("25,50,12,10"), 640, 360)
    assert "assuming pixels" in caplog.text


def test_too_many_lines_are_rejected(read_text):
    with pytest.raises(InputError, match="1,000,001 lines, over the limit of 1,000,000"):
        read_text("0\n" * (limits.MAX_ANNOTATION_ROWS + 1))


def test_250_mib_file_is_rejected_with_one_line_under_a_1_gb_cap(tmp_path):
    with (tmp_path / "big.txt").open("wb") as file:
        file.write(b"110,111,37,116\n")
        file.truncate(250 << 20)
    command = ["prlimit", f"--data={10**9}", sys.executable, "-m", "odonet_ros.cli", "eval", "."]
    command += ["--groundtruth", "big.txt", "--tracker", "csrt"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "has 250 MiB, over the limit of 32 MiB" in result.stderr
