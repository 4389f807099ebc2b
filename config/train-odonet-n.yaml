# The recipe of the shipped odonet-n. models/odonet-n/README.md says where each data set is from.
#   odonet train config/train-odonet-n.yaml --data DIR
# It is sized for two CPU cores. On a GPU, try 15000 steps, a batch of 112 and 11 workers.
stage: distil
start_from: odonet-s
steps: 600
batch: 14
learning_rate: 0.0003
pretrained_learning_rate: 0.00005
mixed_precision: false
save_every: 50
validation_share: 0
sources:
  - {format: video-masks, images: davis/JPEGImages, labels: davis/Annotations, weight: 21}
  - {format: masks, images: duts/DUTS-TR-Image, labels: duts/DUTS-TR-Mask, weight: 16}
  - {format: masks, images: voc/JPEGImages, labels: voc/SegmentationObject, weight: 5}
  - {format: masks, images: penn/PNGImages, labels: penn/PedMasks, weight: 4}
  - {format: voc, images: voc/JPEGImages, labels: voc/Annotations, weight: 10}
  - {format: mot, images: mot17, weight: 14}
  - {format: yolo, images: visdrone, weight: 22}
  - {format: voc, images: hit/normal_xml/JPEGImages, labels: hit/normal_xml/Annotations, weight: 5}
  - {format: yolo, images: cars, weight: 3, overhead: true}
