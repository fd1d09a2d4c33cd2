"""The settings that a client needs. The service's own settings extend them."""

from pathlib import Path

from platformdirs import user_data_path
from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class ClientSettings(BaseSettings):
    # Compose passes an unset variable on as an empty one.
    model_config = SettingsConfigDict(
        env_prefix="HKD_", env_ignore_empty=True, use_attribute_docstrings=True
    )

    home: Path = Field(default_factory=lambda: user_data_path("hkd", appauthor=False))
    """Local caches and scratch space and, by default, the database, the files and the key."""
    url: str | None = None
    """The service that clients talk to."""
    api_key: SecretStr | None = None
    """Left out, it is made at the service's first start and kept in `key_file`."""

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @property
    def key_file(self) -> Path:
        return self.home / "api-key"
