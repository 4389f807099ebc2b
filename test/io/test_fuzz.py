"""For any input, each parser returns a valid result or raises `InputError`.

For a longer run, set the environment variable FUZZ_EXAMPLES, for example to 5000.
"""

import os
import struct
import zlib
from contextlib import suppress
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import zstandard
from bag_files import BAG_FORMATS, write_bag
from hypothesis import given, settings
from hypothesis import strategies as st

from odonet_ros import limits
from odonet_ros.errors import InputError
from odonet_ros.evaluation.requirements import Requirement
from odonet_ros.evaluation.tracker_config import TrackerConfig
from odonet_ros.geometry import Box, CropRegion
from odonet_ros.geometry.camera import Camera
from odonet_ros.io import Frame
from odonet_ros.io.annotations import read_flags, read_labels
from odonet_ros.io.bags import list_storage_files
from odonet_ros.io.encodings import _LAYOUTS, to_frame
from odonet_ros.io.sources import open_source
from odonet_ros.io.timestamps import TimestampCorrector

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 40)))
IMAGE = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)

CELLS = st.sampled_from(
    ["0", "1", "2", "3.5", "-4", "1,5", "1e19", "1e308", "1e999", "nan", "inf", "", " ", '"', "a"]
)
HEADERS = ["", "x,y,w,h", "t,x,y,w,h", "frame;x1;y1;x2;y2", "cx cy w h index", "w,h,x,y,t,frame"]


@st.composite
def generate_table(draw):
    width, delimiter = draw(st.sampled_from([1, 4, 5, 6, 8])), draw(st.sampled_from(",;\t "))
    rows = draw(st.lists(st.lists(CELLS, min_size=width - 1, max_size=width), max_size=3))
    return "\n".join([draw(st.sampled_from(HEADERS)), *map(delimiter.join, rows)]).encode()


@st.composite
def corrupt_bytes(draw, content):
    data, offsets = bytearray(content), st.integers(0, len(content) - 1)
    for offset, patch in draw(
        st.lists(st.tuples(offsets, st.binary(min_size=1, max_size=4)), max_size=6)
    ):
        data[offset : offset + len(patch)] = patch
    return bytes(data[: draw(st.none() | offsets)])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def assert_valid_frame(frame):
    assert (frame.to_bgr().shape, frame.to_bgr().dtype) == (
        (frame.height, frame.width, 3),
        np.uint8,
    )
    assert frame.crop_rgb(CropRegion(-1, -1, 5), 8, (0, 0, 0)).shape == (8, 8, 3)
    assert frame.resize_bgr(4, 4).shape == (4, 4, 3)


@fuzz
@given(
    content=generate_table() | st.text().map(str.encode) | st.binary(),
    box_format=st.sampled_from(["xywh", "corners", "centres"]),
)
def test_annotation_parser_returns_valid_labels_or_rejects(directory, content, box_format):
    (directory / "a.txt").write_bytes(content)
    with suppress(InputError):
        read_flags(directory / "a.txt")
    with suppress(InputError):
        labels = read_labels(directory / "a.txt", box_format)
        present = labels.boxes[~np.isnan(labels.boxes).all(1)]
        assert np.isfinite(present[:, 2] * present[:, 3]).all()
        assert (present[:, 2:] > 0).all()
        for keys in (labels.frames, labels.stamps):
            assert keys is None or (keys[0] >= 0 and (np.diff(keys) > 0).all())


@fuzz
@given(
    encoding=st.sampled_from(sorted(_LAYOUTS)),
    sizes=st.tuples(*[st.integers(0, 7) | st.just(2**32 - 1)] * 2, st.integers(0, 60)),
    length=st.integers(0, 600),
)
def test_raw_image_converts_or_is_rejected(encoding, sizes, length):
    fields = dict(zip(("width", "height", "step"), sizes, strict=True))
    message = SimpleNamespace(encoding=encoding, is_bigendian=1, data=bytes(length), **fields)
    with suppress(InputError):
        assert_valid_frame(to_frame(message))


@fuzz
@given(
    suffix=st.sampled_from([".jpg", ".png", ".tiff", ".bmp", ".ppm"]),
    format_text=st.sampled_from(["jpeg", "bayer_rggb8; png compressed ", "nv12; jpeg compressed"]),
    side=st.sampled_from([1, 3, 8]),
    data=st.data(),
)
def test_corrupt_compressed_image_decodes_or_is_rejected(suffix, format_text, side, data):
    content = data.draw(corrupt_bytes(cv2.imencode(suffix, IMAGE[:side])[1].tobytes()))
    with suppress(InputError):
        assert_valid_frame(to_frame(SimpleNamespace(format=format_text, data=content)))


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    written = (
        write_bag(tmp_path_factory.mktemp(bag_format), bag_format, [IMAGE] * 3)
        for bag_format in BAG_FORMATS
    )
    return [(file, file.read_bytes()) for bag in written for file in list_storage_files(bag)]


@fuzz
@given(index=st.integers(0, len(BAG_FORMATS) - 1), data=st.data())
def test_corrupt_bag_is_read_or_rejected(bags, index, data):
    file, content = bags[index]
    file.write_bytes(data.draw(corrupt_bytes(content)))
    with suppress(InputError):
        images = list(open_source(file).images)
        assert images
        for image in images:
            assert_valid_frame(image.frame)
            assert np.isfinite(image.stamp)


@fuzz
@given(
    numbers=st.lists(st.floats() | st.floats(0, 500), min_size=9, max_size=9),
    model=st.sampled_from(["plumb_bob", "rational_polynomial", "equidistant", ""]),
    coefficient_count=st.integers(0, 5),
)
def test_calibration_gives_unit_bearings_or_is_rejected(numbers, model, coefficient_count):
    fx, fy, cx, cy, *d = numbers
    roi = SimpleNamespace(width=0, height=0, x_offset=0, y_offset=0)
    calibration = {"k": [fx, 0, cx, 0, fy, cy, 0, 0, 1], "p": [0] * 12, "d": d[:coefficient_count]}
    info = SimpleNamespace(width=64, height=48, roi=roi, distortion_model=model, **calibration)
    with suppress(InputError):
        ray = Camera.from_info(info, rectified=False).compute_bearing((9, 9), (64, 48))
        assert ray is None or np.linalg.norm(ray) == pytest.approx(1)


@fuzz
@given(
    st.lists(CELLS | st.sampled_from(["auc", "care", ">=", "=", ":", "."]) | st.text(max_size=2))
)
def test_command_line_values_parse_or_are_rejected(tokens):
    with suppress(InputError):
        box = Box.parse_xywh(",".join(tokens[:4])).require_inside(64, 48)
        assert 1 <= box.size < 64
    with suppress(InputError):
        assert TrackerConfig.from_option("".join(tokens), {}).name
    with suppress(InputError):
        Requirement.from_option("".join(tokens), ["odonet"])


@fuzz
@given(st.lists(st.tuples(st.booleans(), st.floats(0, 0.02)), min_size=2))
def test_corrected_stamps_advance_when_some_repeat(images):
    corrector, stamp, corrected = TimestampCorrector(), 0, []
    for index, (is_repeated, delay) in enumerate(images):
        stamp = stamp if is_repeated else index / 10
        corrected.append(corrector.correct_stamp(stamp, index / 10 + delay))
    assert np.diff(corrected).min() > 0.03


def build_png_with_declared_size(side):
    data = bytearray(cv2.imencode(".png", IMAGE)[1])
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return SimpleNamespace(format="png", data=data)


@pytest.mark.parametrize(
    "message",
    [
        *map(build_png_with_declared_size, (9000, 12_000, 30_000)),
        SimpleNamespace(encoding="mono8", width=16_385, height=1, step=16_385, data=bytes(16_385)),
    ],
)
def test_oversized_image_is_rejected_before_decoding(message):
    with pytest.raises(InputError, match=r"over the limit of .*80 megapixels"):
        to_frame(message)


def test_oversized_files_are_rejected_before_reading(tmp_path):
    assert Frame.from_image(np.zeros((4320, 7680), np.uint8)).width == 7680
    with (tmp_path / "a.txt").open("wb") as sparse:
        sparse.truncate(limits.MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 32 MiB"):
        read_labels(tmp_path / "a.txt")
    petabyte_header = zstandard.FRAME_HEADER + b"\xc0\x00" + struct.pack("<Q", 1 << 50)
    (tmp_path / "a.db3.zstd").write_bytes(petabyte_header)
    with pytest.raises(InputError, match="not enough disk space to unpack"):
        open_source(tmp_path / "a.db3.zstd")
