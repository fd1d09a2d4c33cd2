"""The most that one dataset, or one worker's cache, may hold."""

from pydantic import BaseModel, ConfigDict, Field

from hkd.errors import TooLarge

GB = 10**9
# Pillow refuses a larger image on its own.
MAX_PIXELS = 178_000_000
CACHE_BYTES = 20 * GB

_UNITS = {
    "upload_bytes": "bytes in an upload",
    "unpacked_bytes": "unpacked bytes",
    "files": "files",
    "pixels": "pixels in an image",
}


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    upload_bytes: int = Field(200 * GB, gt=0)
    """Size of an upload, or of a download from a source."""
    unpacked_bytes: int = Field(400 * GB, gt=0)
    """Size of all files once unpacked."""
    files: int = Field(5_000_000, gt=0)
    """Files and folders in an archive; a Parquet row counts as a file."""
    pixels: int = Field(MAX_PIXELS, gt=0, le=MAX_PIXELS)
    """Height times width of one image."""

    def check(self, **amounts: int) -> None:
        """Refuse a dataset that is past a limit: `limits.check(files=n)`."""
        for name, amount in amounts.items():
            if amount > getattr(self, name):
                raise self.refusal(name)

    def refusal(self, name: str, subject: str = "dataset") -> TooLarge:
        return TooLarge(
            "too_large",
            f"{subject}: past the limit of {getattr(self, name):,} {_UNITS[name]}. "
            f"Send less, or ask the operator to raise HKD_MAX_{name.upper()}.",
        )


DEFAULT_LIMITS = Limits()
