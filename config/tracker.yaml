# The tracker node's default parameters. docs/reference.md describes these and the tracking
# settings, which may be added here too; their defaults depend on the model.
/**:
  ros__parameters:
    model: auto
    backend: auto
    precision: auto
    threads: 0
    preset: default
    # box: [600, 320, 80, 60]
    source: ""
    source_timeout_s: 1.0
    source_frame_id: camera_optical
    transport: auto
    lens: auto
    detector: ""
    detector_class: ""
    detector_score: 0.5
    autostart: true
