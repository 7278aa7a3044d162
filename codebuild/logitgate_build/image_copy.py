"""The job that promotes an image by copying its exact bytes from the upstream's repository.

It uses ECR's API, because Docker may compress a layer again and so change the digest.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import boto3
import httpx
from botocore.exceptions import ClientError

from logitgate_build.errors import BuildError
from logitgate_build.layout import provenance_key, served_image_key


@dataclass(frozen=True, kw_only=True)
class UpstreamRepository:
    """Where an upstream environment keeps an image and its records. `name` is the environment's."""

    name: str
    account: str
    region: str
    bucket: str
    repository: str


def copy_image(upstream: UpstreamRepository, *, repository: str, tag: str, bucket: str) -> None:
    """Copies an image that the upstream has served into the repository named `repository`.

    ECR checks each layer and the image's manifest against their digests.
    """
    digest = json.loads(_read(upstream, served_image_key(tag)))["digest"]
    source, target = boto3.client("ecr", region_name=upstream.region), boto3.client("ecr")
    there = {"registryId": upstream.account, "repositoryName": upstream.repository}
    images = source.batch_get_image(**there, imageIds=[{"imageTag": tag}])["images"]
    if (found := images[0]["imageId"]["imageDigest"] if images else "nothing") != digest:
        raise BuildError(
            f"{upstream.repository}:{tag} is {found}, but the history of {upstream.name} records "
            f"{digest}",
            "someone changed the repository, so restore that image under its tag",
        )
    manifest = json.loads(images[0]["imageManifest"])
    blobs = [blob["digest"] for blob in (manifest["config"], *manifest["layers"])]
    held = target.batch_check_layer_availability(repositoryName=repository, layerDigests=blobs)
    have = {
        item["layerDigest"] for item in held["layers"] if item["layerAvailability"] == "AVAILABLE"
    }
    for blob in dict.fromkeys(blob for blob in blobs if blob not in have):
        print(f"Copying layer {blob}", flush=True)
        url = source.get_download_url_for_layer(**there, layerDigest=blob)["downloadUrl"]
        _copy_layer(url, target, repository, blob)
    provenance = _read(upstream, provenance_key(tag))
    boto3.client("s3").put_object(Bucket=bucket, Key=provenance_key(tag), Body=provenance)
    target.put_image(
        repositoryName=repository,
        imageManifest=images[0]["imageManifest"],
        imageTag=tag,
        imageDigest=digest,
    )


def _read(upstream: UpstreamRepository, key: str) -> bytes:
    s3 = boto3.client("s3", region_name=upstream.region)
    try:
        return bytes(s3.get_object(Bucket=upstream.bucket, Key=key)["Body"].read())
    except ClientError as error:
        raise BuildError(
            f"{upstream.name} has not served this image, or does not trust this account yet "
            f"(s3://{upstream.bucket}/{key}: {error.response['Error']['Code']})",
            f"deploy {upstream.name} from this commit first",
        ) from None


def _copy_layer(url: str, ecr: Any, repository: str, digest: str) -> None:
    started = ecr.initiate_layer_upload(repositoryName=repository)
    upload, sent = {"repositoryName": repository, "uploadId": started["uploadId"]}, 0
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=120) as response:
            if response.is_error:  # The address is signed, so it stays out of the message.
                raise BuildError(f"layer {digest} gave HTTP {response.status_code}", "deploy again")
            for part in response.iter_raw(started["partSize"]):
                span = {"partFirstByte": sent, "partLastByte": sent + len(part) - 1}
                ecr.upload_layer_part(**upload, **span, layerPartBlob=part)
                sent += len(part)
    except httpx.TransportError as error:
        raise BuildError(f"cannot read layer {digest} ({error})", "deploy again") from None
    with suppress(ecr.exceptions.LayerAlreadyExistsException):  # Another build has pushed it.
        ecr.complete_layer_upload(**upload, layerDigests=[digest])
