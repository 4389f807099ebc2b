# The risk that the track drifts off the target. It is published for every processed image.

uint8 CLEAR=0
uint8 WARNING=1   # the risk exceeds warn_above, or the state is uncertain
uint8 CRITICAL=2  # the risk is very high, or the target is lost

std_msgs/Header header  # copied from the image
uint32 id               # as in TrackedTarget
uint8 level
float32 risk            # 0 to 1
string[] causes         # the strongest first; docs/tracking.md lists them

bool has_rival          # whether the search region contains a distractor
Box rival               # the distractor's box
