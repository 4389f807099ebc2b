"""The supported network architectures and their weightless ONNX graphs."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from odonet_ros.geometry.grid import CELL_PX
from odonet_ros.network.artifacts.base_weights import SAM_TINY, BaseWeights
from odonet_ros.resources import get_resource_directory
from odonet_ros.settings import Settings

MODELS_DIRECTORY = get_resource_directory("models")


class Architecture(Settings):
    """A backbone, the search crop's side length in pixels, and the number of template slots."""

    backbone: Literal["hiera-tiny", "hiera-pruned", "fast-itpn-b"]
    crop_px: int = Field(ge=64, le=1024, multiple_of=32)
    slots: int = Field(ge=1, le=7)

    @property
    def cells(self) -> int:
        """The number of cells along each side of the score map."""
        return self.crop_px // CELL_PX

    @property
    def uses_masks(self) -> bool:
        """Whether a template is a search crop with a mask, rather than a separate smaller crop."""
        return self.backbone != "fast-itpn-b"

    @property
    def base_weights(self) -> BaseWeights | None:
        """The frozen weights that a model requires in addition to its own."""
        return SAM_TINY if self.backbone == "hiera-tiny" else None

    @property
    def fill(self) -> tuple[int, int, int]:
        """The RGB padding colour that the network expects outside the image."""
        return (124, 116, 104) if self.uses_masks else (0, 0, 0)

    @property
    def cell_channels(self) -> tuple[int, ...]:
        """The channel counts of the feature maps that the output `cells` concatenates."""
        return (256, 64, 32) if self.uses_masks else (512,)

    @property
    def graphs(self) -> tuple[str, ...]:
        """The graph names in dependency order: each reads only outputs of earlier ones."""
        if self.uses_masks:
            return "encode", "pick", "segment", "remember", "locate"
        return "encode", "embed", "locate", "locate_merged"

    def get_graph_path(self, graph: str) -> Path:
        """Return the path of the ONNX file that takes this graph's weights as named inputs."""
        return MODELS_DIRECTORY / "graphs" / f"{self.backbone}-{self.crop_px}" / f"{graph}.onnx"


SMALL = Architecture(backbone="hiera-tiny", crop_px=224, slots=5)
NANO = Architecture(backbone="hiera-pruned", crop_px=224, slots=5)
ARCHITECTURES = (
    SMALL,
    *(Architecture(backbone="fast-itpn-b", crop_px=size, slots=5) for size in (224, 384)),
    NANO,
)
