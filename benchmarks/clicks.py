"""Accuracy of point prompts on first frames: `python benchmarks/clicks.py SEQUENCES`."""

import sys
from pathlib import Path

import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.evaluation.datasets import find_sequences
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.tracking import Tracker


def main(directory: Path) -> None:
    tracker, rng = Tracker(), np.random.default_rng(0)
    ious_by_jitter: dict[float, list[float]] = {0: [], 0.2: []}
    for sequence in find_sequences([directory]):
        frame = next(sequence.open_images().images).frame
        box = Box(*sequence.load_labels().boxes[0])
        for jitter in (0, 0.2, 0.2):  # as a fraction of the ground-truth box's size
            point = box.centre + rng.uniform(-jitter, jitter, 2) * (box.w, box.h)
            try:
                ious_by_jitter[jitter].append(float(compute_iou(tracker.box_at(frame, point), box)))
            except InputError:
                ious_by_jitter[jitter].append(0)
    for jitter, ious in ious_by_jitter.items():
        print(
            f"{len(ious)} clicks within {jitter:.0%} of the centre: median IoU"
            f" {np.median(ious):.2f}, {np.mean(np.array(ious) > 0.5):.0%} over 0.5"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
