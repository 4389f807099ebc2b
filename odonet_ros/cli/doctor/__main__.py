"""Run one check, and print its finding as JSON."""

import json
import sys

from odonet_ros.cli.doctor.checks import CHECKS

_, check_name, model_name = sys.argv
print(json.dumps(CHECKS[check_name](model_name)))
