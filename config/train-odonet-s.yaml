# The recipe of the shipped odonet-s. models/odonet-s/README.md says where each data set is from.
#   torchrun --nproc-per-node 2 -m odonet_ros.cli train config/train-odonet-s.yaml --data DIR
# To start afresh on a GPU with 24 GB, leave out both rates, and set start_from: sam, steps: 500,
# batch: 224 and workers: 12.
start_from: odonet-s-0.1.0  # a copy of the directory models/odonet-s of that release
adapt: [vision_encoder, memory_encoder, memory_attention, mask_decoder]
steps: 560
batch: 28
learning_rate: 0.0005
pretrained_learning_rate: 0.00005
save_every: 280
validation_crops: 336
sources:
  - {format: video-masks, images: davis/DAVIS/JPEGImages/480p, labels: davis/DAVIS/Annotations/480p, weight: 28}
  - {format: masks, images: duts/DUTS-TR-Image, labels: duts/DUTS-TR-Mask, weight: 24}
  - {format: masks, images: voc/VOCdevkit/VOC2007/JPEGImages, labels: voc/VOCdevkit/VOC2007/SegmentationObject, weight: 9}
  - {format: masks, images: penn/PennFudanPed/PNGImages, labels: penn/PennFudanPed/PedMasks, weight: 7}
  - {format: voc, images: voc/VOCdevkit/VOC2007/JPEGImages, labels: voc/VOCdevkit/VOC2007/Annotations, weight: 8}
  - {format: mot, images: mot16/data/MOT16/train, weight: 6}
  - {format: mot, images: mot15, weight: 2}
  - {format: voc, images: hit/normal_xml/JPEGImages, labels: hit/normal_xml/Annotations, weight: 4}
  - {format: yolo, images: cars, weight: 6, overhead: true}
  - format: coco
    images: nwpu/NWPU VHR-10_dataset_coco/positive image set
    labels: nwpu/NWPU VHR-10_dataset_coco/annotations.json
    weight: 6
    overhead: true
