"""The SAM 2 modules match the `transformers` implementation, on the real weights."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import Sam2VideoConfig, Sam2VideoModel

from odonet_ros.network.artifacts import SAM_TINY, Architecture, run_reference_inference
from odonet_ros.network.layers import normalise_image
from odonet_ros.network.loading import initialise_from_sam

ARCHITECTURE = Architecture(backbone="hiera-tiny", crop_px=224, slots=5)


@pytest.fixture(scope="module")
def networks():
    weights = load_file(SAM_TINY.fetch_file())
    config = Sam2VideoConfig(
        image_size=224,
        memory_attention_rope_feat_sizes=[14, 14],
        prompt_encoder_config={"image_size": 224},
        vision_config={"backbone_feature_sizes": [[56, 56], [28, 28], [14, 14]]},
    )
    sam = Sam2VideoModel(config).eval()
    sam.load_state_dict(weights)
    return initialise_from_sam(ARCHITECTURE, weights), sam


@torch.no_grad()
def test_untrained_odonet_s_matches_sam_masks_and_memory(networks):
    network, sam = networks
    inputs, _ = run_reference_inference(ARCHITECTURE, lambda *_: {})["encode"]
    inputs = {name: torch.from_numpy(array) for name, array in inputs.items()}
    crop, box = inputs["crop"], inputs["prompt_box"]
    encoded = network.encode(crop)
    del encoded["cells"]
    first = network.segment(**encoded, prompt_box=box)

    sam.mask_decoder.dynamic_multimask_via_stability = False
    corners = torch.cat([box[:, :2], box[:, :2] + box[:, 2:]], 1)[None] * 224
    expected = sam._single_frame_forward(
        normalise_image(crop), input_boxes=corners, multimask_output=False
    )
    torch.testing.assert_close(first["mask"], expected.pred_masks[:, 0], atol=2e-3, rtol=0)

    template = network.remember(encoded["features"], **first)["template"]
    features = encoded["features"].transpose(0, 1)
    memory, positions = sam._encode_new_memory(
        features, expected.high_res_masks, expected.object_score_logits[:, 0], False
    )
    torch.testing.assert_close(template[0, :196], memory[:, 0].float(), atol=0.02, rtol=0.01)

    ages = [15, 4, 3, 2, 1]
    pointers, pointer_positions = sam._process_object_pointers(
        ages, [expected.object_pointer[0]] * 5, 16, 1, 256, "cpu"
    )
    temporal_codes = sam.memory_temporal_positional_encoding[[6, 3, 2, 1, 0]]
    matched = sam.memory_attention(
        current_vision_features=features,
        current_vision_position_embeddings=sam.get_image_features(
            normalise_image(crop)
        ).fpn_position_encoding[-1],
        memory=torch.cat([*[template[0, :196, None]] * 5, pointers]),
        memory_posision_embeddings=torch.cat([*(positions + temporal_codes), pointer_positions]),
        num_object_pointer_tokens=20,
    )
    templates = torch.stack([template] * 5, 1)
    torch.testing.assert_close(
        network.match_templates(encoded["features"], templates), matched[0], atol=2e-3, rtol=0
    )

    tracked = network.locate(
        **encoded,
        templates=templates,
        prompt_box=box,
        online_offset=inputs["online_offset"],
        online_weight=inputs["online_weight"],
    )
    details = [encoded[name].permute(0, 3, 1, 2) for name in ("detail_4", "detail_8")]
    grid = matched[0].transpose(1, 2).reshape(1, 256, 14, 14)
    expected = sam._single_frame_forward(image_embeddings=[*details, grid])
    torch.testing.assert_close(tracked["mask"], expected.pred_masks[:, 0], atol=5e-3, rtol=0)
