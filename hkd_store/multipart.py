"""Unfinished multipart uploads. A bucket charges for them, and obstore cannot even list them."""

import os
from contextlib import suppress

import botocore.session
import structlog
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from obstore.store import S3Store

log = structlog.get_logger()


class Multipart:
    def __init__(self, objects: S3Store) -> None:
        self._bucket = objects.config["bucket"]
        self._root = f"{objects.prefix}/" if objects.prefix else ""
        # obstore's names for them, of which botocore reads only some.
        self._client = botocore.session.Session().create_client(
            "s3",
            region_name=_first_set("AWS_REGION", "AWS_DEFAULT_REGION"),
            endpoint_url=_first_set("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
            verify=_first_set("SSL_CERT_FILE"),
            config=Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard"}),
        )

    def abort(self, prefix: str) -> None:
        """A refusal is only logged: a bucket's policy must not keep users from deleting."""
        try:
            found = self._client.list_multipart_uploads(
                Bucket=self._bucket, Prefix=f"{self._root}{prefix}/"
            )
            for upload in found.get("Uploads", []):
                with suppress(self._client.exceptions.NoSuchUpload):
                    self._client.abort_multipart_upload(
                        Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )
        except (BotoCoreError, ClientError) as error:
            log.warning("could not clear unfinished uploads", prefix=prefix, cause=str(error))


def _first_set(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
