"""Ablation study: `python benchmarks/ablation.py SEQUENCES VARIANT...`.

A variant has the syntax of `odonet eval --tracker`, or is `stage2` for CARE without ODONet.
Each runs on every third frame and is compared with the first variant, paired by sequence.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from scipy.stats import sem

from odonet_ros.cli.jobs import run_jobs
from odonet_ros.evaluation.datasets import find_sequences
from odonet_ros.evaluation.metrics import compute_metrics
from odonet_ros.evaluation.runner import Job, Runner
from odonet_ros.evaluation.scenarios import Playback
from odonet_ros.evaluation.tracker_adapters import OdonetAdapter
from odonet_ros.evaluation.tracker_config import TrackerConfig
from odonet_ros.geometry import Box
from odonet_ros.io.source_types import TimedImage
from odonet_ros.network.artifacts import get_cache_directory
from odonet_ros.network.artifacts.model_directory import CARE_WEIGHTS_FILE
from odonet_ros.tracking import Estimate, State, Tracker
from odonet_ros.tracking.localisation.localiser import Crop, Localiser
from odonet_ros.tracking.verification.care import features
from odonet_ros.tracking.verification.care.sample_memory import Keyframe, SampleMemory

_CENTRES = np.linspace(0.125, 0.875, 25).tolist()  # as fractions of the search region
_CANDIDATE_GRID = list(product(_CENTRES, _CENTRES, (0.97, 1, 1.03)))  # x, y, scale


class CareOnlyAdapter(OdonetAdapter):
    """Selects CARE's best box on a grid around the previous box, and updates CARE with it."""

    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self.fingerprint += " stage 2"
        self._localiser = Localiser(tracker.backend, tracker.model.architecture, tracker.settings)
        self._projection = load_file(tracker.model.directory / CARE_WEIGHTS_FILE)

    def start(self, image: TimedImage, box: Box) -> Estimate:
        self._box = box
        crop, cells = self._encode_image(image)
        self._memory = SampleMemory(
            self.tracker.settings, self._create_keyframe(image, crop), cells
        )
        return Estimate(image.stamp, 1, State.TRACKING, box, 1.0)

    def update(self, image: TimedImage) -> Estimate:
        crop, cells = self._encode_image(image)
        _, _, w, h = crop.region.to_crop(self._box)
        boxes = [Box.from_centre(x, y, w * scale, h * scale) for x, y, scale in _CANDIDATE_GRID]
        best = crop.region.to_image(boxes[self._memory.score_boxes(cells, boxes).argmax()])
        self._box = best.clamp_to_image(image.frame.width, image.frame.height, 2)
        if image.stamp - self._memory.keyframes[-1].time_s >= self.tracker.settings.care_interval_s:
            self._memory.add_keyframe(self._create_keyframe(image, crop), cells, [])
        return Estimate(image.stamp, 1, State.TRACKING, self._box, 1.0)

    def _encode_image(self, image: TimedImage) -> tuple[Crop, np.ndarray]:
        crop = self._localiser.encode_crop(image.frame, self._box)
        return crop, features.embed_cells(crop.outputs["cells"][0], crop.rgb, self._projection)

    def _create_keyframe(self, image: TimedImage, crop: Crop) -> Keyframe:
        return Keyframe(image.stamp, self._box, crop.rgb, crop.region.to_crop(self._box), None)


class CareOnlyConfig(TrackerConfig):
    def create_adapter(self) -> CareOnlyAdapter:
        return CareOnlyAdapter(Tracker(threads=1))


def main(directory: Path, variants: list[str]) -> None:
    sequences, baseline_aucs = find_sequences([directory]), None
    runner = Runner(get_cache_directory() / "ablation", process_count=-1)
    for variant in variants:
        config_type = CareOnlyConfig if variant == "stage2" else TrackerConfig
        config = config_type.from_option(variant, {"threads": 1})
        runs, errors = run_jobs(runner, (Job(config, each, Playback(3)) for each in sequences))
        if errors:
            sys.exit(next(iter(errors.values())))
        aucs = np.array([compute_metrics([run])["auc"] for run in runs.values()])
        baseline_aucs = aucs if baseline_aucs is None else baseline_aucs
        overall, gains = compute_metrics(list(runs.values())), aucs - baseline_aucs
        print(
            f"{config.name}: AUC {aucs.mean():.3f}, {gains.mean():+.3f} ± {sem(gains):.3f};"
            f" {overall['missed_share']:.1%} under IoU 0.1; presence {overall['gm']:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
