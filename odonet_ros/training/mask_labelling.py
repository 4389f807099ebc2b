"""Model-labelled masks from a larger SAM 2.1, for footage without labels. Needs `transformers`.

    python -m odonet_ros.training.mask_labelling IMAGE_DIRECTORY MASK_DIRECTORY

Each image in IMAGE_DIRECTORY gets a mask of its central object (format `masks`). Each subdirectory
is a clip, whose moving objects are tracked (format `video-masks`).
"""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import typer
from torch import Tensor
from transformers import Sam2Model, Sam2VideoConfig, Sam2VideoInferenceSession, Sam2VideoModel

from odonet_ros.geometry import Box
from odonet_ros.io.image_files import list_images, read_image
from odonet_ros.network.layers import normalise_image

_INPUT_PX = 512
_BATCH_SIZE = 32
_CENTRAL_POINTS = [[0.5, 0.5], [0.42, 0.56], [0.58, 0.56]]
_MIN_QUALITY = 0.75  # SAM's estimate of its mask's IoU
_MAX_BORDER_FRACTION = 0.15  # a mask that covers more of the image's border is background
_MIN_MOTION_DIFFERENCE = 25  # of a moving pixel, in 8-bit levels of any colour channel
_MOTION_FRAME_INDEX = 3  # the frame that is compared with the first
_SEED_POINT_COUNT = 32
_MAX_OBJECT_COUNT = 3


class MaskLabeller:
    def __init__(self, model: str) -> None:
        """`model` is a SAM 2.1 repository on the Hugging Face hub, or a copy of one."""
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._dtype = torch.bfloat16 if self._device.type == "cuda" else torch.float32
        config: Any = Sam2VideoConfig.from_pretrained(model)
        config.image_size = config.prompt_encoder_config.image_size = _INPUT_PX
        config.vision_config.backbone_feature_sizes = [[_INPUT_PX // x] * 2 for x in (4, 8, 16)]
        config.memory_attention_rope_feat_sizes = [_INPUT_PX // 16] * 2
        model_types: tuple[Any, ...] = Sam2Model, Sam2VideoModel
        self._segmenter, self._propagator = (
            model_type.from_pretrained(model, config=config).to(self._device, self._dtype)
            for model_type in model_types
        )

    def segment_central_objects(self, images: list[np.ndarray]) -> list[np.ndarray | None]:
        """Return a boolean mask for each BGR image, or None if no confident mask is foreground."""
        candidates = self._segment_points(images, _CENTRAL_POINTS)
        return [next(filter(_is_foreground, masks), None) for masks in candidates]

    def track_moving_objects(self, frames: list[np.ndarray]) -> list[np.ndarray]:
        """Return a map of object ids for each BGR frame, or no maps if nothing moves."""
        if not frames or not (boxes := self._find_moving_objects(frames)):
            return []
        session = Sam2VideoInferenceSession(
            inference_device=self._device, inference_state_device=self._device, dtype=self._dtype
        )
        for index, box in enumerate(boxes):
            corners = torch.tensor(box.corners).reshape(1, 1, 2, 2).float() * _INPUT_PX
            prompt = {"point_coords": corners, "point_labels": torch.tensor([[[2, 3]]])}
            session.add_point_inputs(session.obj_id_to_idx(index), 0, prompt)
        session.obj_with_new_inputs = list(range(len(boxes)))
        id_maps = []
        for frame in frames:
            (pixels,) = self._preprocess_images([frame])
            logits = self._propagator(session, frame=pixels).pred_masks[:, 0]
            masks = [np.zeros(frame.shape[:2], bool), *(_resize_mask(x, frame) for x in logits)]
            id_maps.append(np.argmax(masks, axis=0).astype(np.uint8))
        return id_maps

    def _find_moving_objects(self, frames: list[np.ndarray]) -> list[Box]:
        """Prompt SAM at pixels that change. The boxes are in fractions of the first frame."""
        first, later = frames[0], frames[min(_MOTION_FRAME_INDEX, len(frames) - 1)]
        is_moving = cv2.absdiff(first, later).max(2) > _MIN_MOTION_DIFFERENCE
        if not is_moving.any():
            return []
        pixels = np.random.default_rng(0).choice(np.argwhere(is_moving), _SEED_POINT_COUNT)
        (candidates,) = self._segment_points([first], (pixels / is_moving.shape)[:, ::-1].tolist())
        boxes, is_assigned = [], np.zeros_like(is_moving)
        for mask in candidates:
            if (
                0.001 < mask.mean() < 0.25
                and is_moving[mask].mean() > 0.25
                and is_assigned[mask].mean() < 0.1
                and (box := Box.from_mask(mask))
            ):
                boxes.append(box.scale_coordinates(1 / mask.shape[1], 1 / mask.shape[0]))
                is_assigned |= mask
        return boxes[:_MAX_OBJECT_COUNT]

    def _segment_points(
        self, images: list[np.ndarray], points: list[list[float]]
    ) -> list[list[np.ndarray]]:
        """Return each image's confident masks, largest first, so an object precedes its parts.

        `points` are (x, y) in fractions of the image, and each is a prompt of its own.
        """
        prompts = _INPUT_PX * torch.tensor([points] * len(images), device=self._device)[:, :, None]
        output = self._segmenter(self._preprocess_images(images), input_points=prompts)
        is_confident = output.iou_scores >= _MIN_QUALITY
        return [
            sorted((_resize_mask(x, image) for x in logits[kept]), key=np.sum, reverse=True)
            for image, logits, kept in zip(images, output.pred_masks, is_confident, strict=True)
        ]

    def _preprocess_images(self, images: list[np.ndarray]) -> Tensor:
        resized = np.stack([cv2.resize(image, (_INPUT_PX, _INPUT_PX)) for image in images])
        return normalise_image(torch.from_numpy(resized).to(self._device).flip(-1)).to(self._dtype)


def _resize_mask(logits: Tensor, image: np.ndarray) -> np.ndarray:
    """Return the mask at the image's size, without blobs under a third of the largest."""
    mask = cv2.resize(logits.float().numpy(force=True), image.shape[1::-1]) > 0
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA].tolist()
    min_area = max(areas[1:], default=0) / 3
    large_labels = [label for label, area in enumerate(areas) if area >= min_area]
    is_large: np.ndarray = np.isin(labels, large_labels)
    return mask & is_large


def _is_foreground(mask: np.ndarray) -> bool:
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    return bool(mask.mean() > 0.06 and border.mean() < _MAX_BORDER_FRACTION)


def _write_mask(directory: Path, image_path: Path, id_map: np.ndarray) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"{image_path.stem}.png").write_bytes(cv2.imencode(".png", id_map)[1].tobytes())


@torch.no_grad()
def main(
    image_directory: Path, mask_directory: Path, model: str = "facebook/sam2.1-hiera-base-plus"
) -> None:
    """Write PNG masks for the stills and the clip subdirectories of IMAGE_DIRECTORY."""
    labeller, stills = MaskLabeller(model), list_images(image_directory)
    for start in range(0, len(stills), _BATCH_SIZE):
        paths = stills[start : start + _BATCH_SIZE]
        masks = labeller.segment_central_objects(list(map(read_image, paths)))
        for path, mask in zip(paths, masks, strict=True):
            if mask is not None:
                _write_mask(mask_directory, path, mask.view(np.uint8))
    for clip in sorted(filter(Path.is_dir, image_directory.iterdir())):
        paths = list_images(clip)
        id_maps = labeller.track_moving_objects(list(map(read_image, paths)))
        for path, id_map in zip(paths, id_maps, strict=False):
            _write_mask(mask_directory / clip.name, path, id_map)


if __name__ == "__main__":
    typer.run(main)
