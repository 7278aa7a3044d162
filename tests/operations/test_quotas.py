"""Quota lookups on an account whose listing of quotas is too slow to wait for."""

import re
import threading

import pytest

from logitgate.aws import quotas
from logitgate.aws.account import Aws
from logitgate.aws.quotas import service_quotas
from logitgate.errors import LogitgateError
from logitgate.operations.checks.capacity import TOTAL_QUOTA, check_instance_quotas, type_quota
from logitgate.operations.checks.deploy import Deploy
from logitgate.promotion.preconditions import check_doctor
from tests.support.account import G5, G6, G6E
from tests.support.messages import numbers

RARE = "ml.g6.48xlarge"
"""A type whose quota's code is not on record."""


@pytest.fixture
def stuck_listing(account, monkeypatch):
    over, listing = threading.Event(), account.quotas.list_service_quotas
    monkeypatch.setattr(
        account.quotas, "list_service_quotas", lambda request: over.wait() and listing(request)
    )
    yield
    over.set()


def test_common_types_need_no_listing(account, stuck_listing):
    types = ["ml.c6i.xlarge", "ml.c6i.2xlarge", "ml.c6i.4xlarge", G6E, G6, G5, "ml.g4dn.xlarge"]
    applied = {type_quota(name): 3 for name in types}
    account.quotas.applied["sagemaker"] = applied
    found = service_quotas(Aws(), "sagemaker", [*applied, TOTAL_QUOTA])
    assert {name: quota.value for name, quota in found.items()} == applied | {TOTAL_QUOTA: 20}
    assert not found.problem


def test_a_slow_listing_hides_only_the_quotas_that_need_it(account, stuck_listing):
    account.environment(endpoints={"gpu": {"runtime": "cuda", "instances": [RARE, G6]}})
    account.quotas.applied["sagemaker"] |= {type_quota(RARE): 8, type_quota(G6): 0}
    rare, g6, total = check_instance_quotas(Deploy(account.manifest, "dev", Aws()), 2)
    assert (rare.state, g6.state, total.state) == ("unknown", "failed", "ok")
    assert RARE in rare.message and numbers(rare.message) == [2]


def test_a_role_that_may_only_list_still_gets_its_quotas(account):
    account.quotas.denied = {"GetServiceQuota", "GetAWSDefaultServiceQuota"}
    account.quotas.defaults["sagemaker"][type_quota(G6)] = 0
    found = service_quotas(Aws(), "sagemaker", [type_quota(G6), TOTAL_QUOTA])
    assert [quota.value for quota in found.values()] == [8, 20]


def test_a_wrong_code_gives_no_wrong_quota(account, monkeypatch):
    codes = quotas.QUOTA_CODES
    wrong = codes | {("sagemaker", type_quota(G6)): codes["sagemaker", type_quota(G5)]}
    monkeypatch.setattr("logitgate.aws.quotas.QUOTA_CODES", wrong)
    account.quotas.applied["sagemaker"][type_quota(G6)] = 1
    [quota] = service_quotas(Aws(), "sagemaker", [type_quota(G6)]).values()
    assert (quota.value, quota.code) == (1, codes["sagemaker", type_quota(G6)])


def test_promote_says_what_it_could_not_check_and_stops_for_what_it_could(account):
    account.environment(endpoints={"gpu": {"runtime": "cuda", "instances": [G6E, RARE]}})
    account.quotas.denied, said = {"ListServiceQuotas"}, []
    check_doctor(account.manifest, "dev", said.append)
    assert any(f"unknown: quota: {RARE}: cannot call" in line for line in said)
    assert re.match("doctor:.*not check.*quota", said[-1])
    account.quotas.applied["sagemaker"][type_quota(G6E)] = 0
    with pytest.raises(LogitgateError, match=f"{G6E}: the quota is 0"):
        check_doctor(account.manifest, "dev", said.append)
