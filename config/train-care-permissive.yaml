# The recipe of the CARE features of odonet-s-permissive.
#   odonet train config/train-care-permissive.yaml --data DIR
stage: care
start_from: runs/train-odonet-s-permissive/model-1000
steps: 800
learning_rate: 0.0003
care_objects: 800
sources:
  - {format: masks, images: caltech, labels: caltech-masks, weight: 32}
  - {format: video-masks, images: videos, labels: video-masks, weight: 30}
  - {format: video-masks, images: sav, labels: sav-masks, weight: 10}
  - {format: voc, images: hit/normal_xml/JPEGImages, labels: hit/normal_xml/Annotations, weight: 14}
  - {format: yolo, images: cars, weight: 14, overhead: true}
