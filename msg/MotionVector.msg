# The target's motion in the image. x is to the right and y is down.

std_msgs/Header header  # copied from the image
uint32 id               # as in TrackedTarget
bool measured           # false while idle or lost; all fields below are then zero

float64[2] velocity     # of the box's centre, px/s
float64 scale_rate      # relative growth of the box, 1/s; above 0 as the target approaches
float64[9] covariance   # of (velocity x, velocity y, scale rate), row-major

# The camera's component is the apparent motion of a stationary target; own_* is the remainder.
bool has_camera_share   # false if camera motion cannot be estimated, as with a clear sky
float64[2] camera_velocity
float64 camera_scale_rate
float64[2] own_velocity

# In the header's optical frame: x right, y down, z forward.
bool has_bearing                         # false without a calibration
geometry_msgs/Vector3 bearing            # a unit vector to the box's centre
geometry_msgs/Vector3 angular_rate       # of the bearing, rad/s; moving right is a positive y
geometry_msgs/Vector3 own_angular_rate   # without the camera's component, if that is known

# ODONet's offset, px: from the predicted to the measured position. It is not a displacement.
float64[2] network_offset
