"""`odonet-s`: ODONet on SAM 2.1's backbone and memory, which change only through adapters."""

from torch import Tensor

from odonet_ros.geometry.grid import CELL_PX
from odonet_ros.network.hiera import VisionEncoder
from odonet_ros.network.layers import Outputs
from odonet_ros.network.mask_decoder import MaskDecoder
from odonet_ros.network.mask_network import MaskNetwork
from odonet_ros.network.memory_attention import MemoryAttention, MemoryLayer
from odonet_ros.network.memory_encoder import MemoryEncoder
from odonet_ros.network.tracking_head import TrackingHead


class OdonetS(MaskNetwork):
    def __init__(self, crop_px: int, slots: int) -> None:
        cells = crop_px // CELL_PX
        super().__init__(
            crop_px,
            slots,
            vision_encoder=VisionEncoder(crop_px),
            mask_decoder=MaskDecoder(),
            memory_encoder=MemoryEncoder(),
            memory_attention=MemoryAttention(cells, [MemoryLayer(cells) for _ in range(4)]),
            tracker=TrackingHead(crop_px),
        )
        self.requires_grad_(False)
        self.tracker.requires_grad_(True)

    def encode(self, crop: Tensor) -> Outputs:
        return self.vision_encoder(crop, self.mask_decoder.conv_s1, self.mask_decoder.conv_s0)
