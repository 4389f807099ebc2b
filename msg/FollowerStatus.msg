# The follower's state. It is published with every command.

uint8 DISABLED=0  # it sends no setpoints
uint8 READY=1     # enabled, and waiting for the pilot to hand over
uint8 ACTIVE=2    # in control of the vehicle
uint8 RELEASED=3  # it commands nothing until it is enabled again

std_msgs/Header header
uint8 state
string holding    # why the command is zero; empty while it follows
string awaited    # the topics or messages that the link is missing; empty while telemetry arrives
string warning    # a configuration problem, such as a long autopilot timeout
float32 range_m   # to the target; NaN if unknown
