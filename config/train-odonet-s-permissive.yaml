# The recipe of the shipped odonet-s-permissive. Its model card says where each data set is from.
#   python -m odonet_ros.training.mask_labelling DIR/caltech DIR/caltech-masks
#   python -m odonet_ros.training.mask_labelling DIR/videos DIR/video-masks
#   odonet train config/train-odonet-s-permissive.yaml --data DIR
# It is sized for one CPU core. On a GPU, add the `adapt` line of train-odonet-s.yaml.
start_from: sam
steps: 1000
batch: 14
reuse: 4
mixed_precision: false
save_every: 250
validation_share: 0.05
validation_crops: 112
sources:
  - {format: masks, images: caltech, labels: caltech-masks, weight: 32}
  - {format: video-masks, images: videos, labels: video-masks, weight: 30}
  - {format: video-masks, images: sav, labels: sav-masks, weight: 10}
  - {format: voc, images: hit/normal_xml/JPEGImages, labels: hit/normal_xml/Annotations, weight: 14}
  - {format: yolo, images: cars, weight: 14, overhead: true}
