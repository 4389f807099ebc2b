"""Counting and reporting the images of a source that cannot be decoded."""

import logging

from odonet_ros.errors import InputError

_log = logging.getLogger(__name__)
_MAX_WARNING_COUNT = 5


class DecodeErrorLog:
    """Warnings are deferred until one image decodes, so an unreadable source gives one error."""

    def __init__(self, source_name: object) -> None:
        self._source_name, self._has_decoded = source_name, False
        self._total_count = self._pending_count = 0
        self._reasons: list[str] = []

    def record_failure(self, reason: object, image_count: int = 1) -> None:
        """Count skipped images. Only the first few distinct reasons are logged."""
        self._total_count += image_count
        self._pending_count += image_count
        if str(reason) not in self._reasons and len(self._reasons) < _MAX_WARNING_COUNT:
            self._reasons.append(str(reason))
            if self._has_decoded:
                _log.warning("skipping an image: %s", reason)

    def record_success(self) -> int:
        """Return the number of images skipped since the previous decoded one."""
        if not self._has_decoded:
            for reason in self._reasons:
                _log.warning("skipping an image: %s", reason)
        skipped_count, self._pending_count, self._has_decoded = self._pending_count, 0, True
        return skipped_count

    def report_summary(self) -> None:
        """Log the number of skipped images. Raise `InputError` if no image was decoded."""
        if not self._has_decoded:
            message = f"no image in {self._source_name} can be read"
            raise InputError(": ".join([message, *self._reasons[:1]]))
        if self._total_count:
            _log.warning("skipped %d invalid images in %s", self._total_count, self._source_name)
