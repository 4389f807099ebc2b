"""The relation between the local ENU frame and WGS 84 coordinates."""

import math
from typing import NamedTuple

import numpy as np
from pymap3d import enu2geodetic

ELLIPSE_CHI_SQUARED = -2 * math.log(0.05)
"""The squared Mahalanobis distance of the horizontal 95% error ellipse."""


class GeodeticPosition(NamedTuple):
    """A position in WGS 84."""

    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    """Above the ellipsoid, as in `NavSatFix`. NaN if unknown."""
    covariance_m2: np.ndarray
    """Shape (3, 3), in east, north, up axes."""

    @property
    def is_valid(self) -> bool:
        """Autopilots report latitude and longitude 0 until they have a position."""
        in_range = abs(self.latitude_deg) <= 90 and abs(self.longitude_deg) <= 180
        is_set = bool(self.latitude_deg or self.longitude_deg)
        is_finite = np.isfinite(self.covariance_m2).all()
        return bool(in_range and is_set and is_finite and self.covariance_m2.diagonal().min() >= 0)


class GeodeticReference(NamedTuple):
    """One position of the vehicle, in both coordinate systems."""

    local_m: tuple[float, float, float]
    geodetic: GeodeticPosition

    def convert_position(
        self, position_m: np.ndarray, covariance_m2: np.ndarray
    ) -> GeodeticPosition:
        """Convert a local position, whose covariance is relative to the vehicle."""
        origin, (east, north, up) = self.geodetic, (position_m - self.local_m).tolist()
        altitude_m = origin.altitude_m if math.isfinite(origin.altitude_m) else 0
        latitude_deg, longitude_deg, _ = enu2geodetic(east, north, up, *origin[:2], altitude_m)
        return GeodeticPosition(
            float(latitude_deg),
            float(longitude_deg),
            origin.altitude_m + up,
            origin.covariance_m2 + covariance_m2,
        )


def build_covariance(horizontal_std_m: float, vertical_std_m: float) -> np.ndarray:
    """Return the ENU covariance for a receiver's accuracies."""
    return np.diag([horizontal_std_m, horizontal_std_m, vertical_std_m]) ** 2
