"""DV-MFI, ODOP and the centre head, which localise the target from SAM's mask proposal."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from odonet_ros.network.dv_mfi import PromptEncoder, TwoWayTransformer
from odonet_ros.network.head import CentreHead
from odonet_ros.network.layers import Mlp, Outputs, compute_box_coverage
from odonet_ros.network.memory_attention import WIDTH
from odonet_ros.network.odop import DeformableAttention

_CUE_COUNT = 4 * 4 + 3  # per cell: its mask pixels, the previous box, presence and mask quality


class TrackingHead(nn.Module):
    """DV-MFI has the shape of SAM's two-way transformer, from which it is initialised."""

    def __init__(self, crop_px: int, mlp_width: int = 2048) -> None:
        super().__init__()
        self.crop_px = crop_px
        self.cue_embed = _zero_parameters(nn.Linear(_CUE_COUNT, WIDTH))
        self.dv_mfi = TwoWayTransformer(WIDTH, mlp_width)
        self.odop = DeformableAttention(WIDTH)
        self.head_input = nn.Linear(WIDTH + _CUE_COUNT, 64)
        self.head = CentreHead((64, 48, 32, 32, 32))
        self.delta_head = Mlp(WIDTH, WIDTH, 4)
        for layer in (self.odop.proj_out, self.odop.offset_out, self.delta_head.proj_out):
            _zero_parameters(layer)

    def disable_module(self, module: str) -> None:
        """Freeze the last layer of `dv_mfi` or `odop` at zero, for an ablation of `odonet-s`."""
        last = {"dv_mfi": "dv_mfi.layers.1.layer_norm4", "odop": "odop.proj_out"}[module]
        _zero_parameters(self.get_submodule(last)).requires_grad_(False)

    def forward(
        self,
        encoder: PromptEncoder,
        proposal: Outputs,
        prompt_box: Tensor,
        online_offset: Tensor,
        online_weight: Tensor,
    ) -> Outputs:
        cues = self._build_cues(proposal, prompt_box)
        prompt = torch.cat([encoder.embed_box(prompt_box), proposal["mask_token"][:, None]], 1)
        image = proposal["image"] + self.cue_embed(cues)
        prompt, update = self.dv_mfi(prompt, image, encoder.embed_grid())
        image = image + update
        deformed, offline_offset = self.odop(image, online_offset, online_weight)
        return {
            **self.head(self.head_input(torch.cat([image + deformed, cues], -1))),
            "delta": self.delta_head(prompt.sum(1)).float().tanh(),
            "offline_offset": offline_offset,
        }

    def _build_cues(self, proposal: Outputs, prompt_box: Tensor) -> Tensor:
        """Return `(batch, cells**2, _CUE_COUNT)` inputs from a `propose_masks` result."""
        mask_cells = functional.pixel_unshuffle(proposal["mask"].sigmoid()[:, None], 4)
        previous = compute_box_coverage(prompt_box, self.crop_px)
        scores = torch.stack([proposal["presence"], proposal["quality"]], -1)[:, None]
        cues = mask_cells.flatten(2).transpose(1, 2), previous, scores * torch.ones_like(previous)
        return 4 * torch.cat(cues, -1)  # to about the scale of the normalised tokens


def _zero_parameters(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
