# The follower's defaults, as a template. docs/following.md describes all parameters.
# The tracker's settings can be in the same file.
/**:
  ros__parameters:
    link: none
    mode: look
    enable_channel: 0

    field_of_view_deg: 0.0
    camera_pitch_deg: 0.0
    camera_delay_s: 0.0
    gimbal: false

    standoff_m: 0.0
    orbit_speed_m_s: 2.0
    max_speed_m_s: 3.0
    max_backward_m_s: 1.0
    min_height_m: 5.0
    max_height_m: 50.0
    min_standoff_m: 5.0
    max_distance_m: 100.0
