"""Third-party pretrained weights, downloaded once and verified by SHA-256."""

import logging
import os
from pathlib import Path

from odonet_ros.errors import InputError
from odonet_ros.network.artifacts.cache import compute_sha256, find_user_cache, get_cache_directory
from odonet_ros.settings import Settings

_log = logging.getLogger(__name__)


class BaseWeights(Settings):
    """One file at a fixed revision of a Hugging Face repository."""

    repository: str
    revision: str
    file: str
    sha256: str

    def fetch_file(self, model_directory: Path | None = None) -> Path:
        """Return the verified file from `model_directory`, `ODONET_BASE_WEIGHTS` or the hub."""
        if model_directory and (model_directory / self.file).exists():
            path = model_directory / self.file
        elif directory := os.environ.get("ODONET_BASE_WEIGHTS"):
            path = Path(directory) / self.file
            if not path.is_file():
                raise InputError(f"ODONET_BASE_WEIGHTS must contain {self.file}; got {directory}")
        else:
            path = self._download_file()
        if (actual := compute_sha256(path)) != self.sha256:
            mismatch = f"SHA-256 differs (expected {self.sha256}, got {actual})"
            raise InputError(f"{path} is not the file of {self.repository}: {mismatch}")
        return path

    def _download_file(self) -> Path:
        if not find_user_cache():  # the client would create a directory named ~
            os.environ.setdefault("HF_HOME", str(get_cache_directory() / "huggingface"))
        import huggingface_hub as hub

        cached = hub.try_to_load_from_cache(self.repository, self.file, revision=self.revision)
        if isinstance(cached, str):
            return Path(cached)
        try:
            # Offline, this request fails immediately, whereas the download would retry.
            hub.get_hf_file_metadata(
                hub.hf_hub_url(self.repository, self.file, revision=self.revision)
            )
            _log.info("downloading %s from huggingface.co into the local cache", self.repository)
            return Path(hub.hf_hub_download(self.repository, self.file, revision=self.revision))
        except Exception as error:  # the client also raises its HTTP library's exceptions
            raise InputError(
                f"cannot download {self.repository} from huggingface.co ({type(error).__name__}); "
                f"go online once, or set ODONET_BASE_WEIGHTS to a directory with its {self.file}"
            ) from None


SAM_TINY = BaseWeights(
    repository="facebook/sam2.1-hiera-tiny",
    revision="de431c4043854a71d8101e17995dfe596bf101a5",
    file="model.safetensors",
    sha256="48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
)
