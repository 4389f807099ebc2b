# The tracker's estimate for one image.

uint8 IDLE=0       # no target is selected
uint8 TRACKING=1   # measured
uint8 UNCERTAIN=2  # measured, but unreliable
uint8 LOST=3       # not measured

std_msgs/Header header  # copied from the image
uint32 id               # counts the selected targets, from 1; 0 while idle
uint8 state

Box box                 # all zero while idle or lost
Box expected_box        # the box or, while lost, a prediction that is not a measurement
float32 confidence      # the probability that the box is on the target; 0 without a box
uint32 image_width
uint32 image_height

# A unit vector to the box's centre in the header's optical frame: x right, y down, z forward.
bool has_bearing        # false without a box or a calibration
geometry_msgs/Vector3 bearing

float32 latency_ms      # from receiving the image to publishing this
