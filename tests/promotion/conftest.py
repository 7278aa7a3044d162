import pytest

from logitgate.aws.account import Aws
from logitgate.aws.s3 import Bucket


@pytest.fixture
def bucket(aws):
    bucket = Bucket.of(Aws(), "prod")
    aws.client("s3").create_bucket(Bucket=bucket.name)
    return bucket
