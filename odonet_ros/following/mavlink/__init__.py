"""MAVLink endpoints for an autopilot, a gimbal and a camera. They require pymavlink."""
