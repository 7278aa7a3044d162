"""What CloudFormation does for each type of resource in our templates."""

import json
import secrets
from dataclasses import dataclass, field, replace
from functools import cache

from cfnlint.schema import PROVIDER_SCHEMA_MANAGER

from tests.rehearsal.cloud import (
    component_resource,
    custom_resources,
    endpoint_resource,
    nested_stack,
)
from tests.rehearsal.cloud.calls import Caller, Json, RefusalError

_NESTED = "AWS::CloudFormation::Stack"
_COMPONENT = "AWS::SageMaker::InferenceComponent"
_INERT = (
    "CDK::Metadata",
    "CodePipeline::Pipeline",
    "SNS::Subscription",
    "SNS::Topic",
    "SNS::TopicPolicy",
    "StepFunctions::StateMachine",
)
_NAMES = (
    "AlarmName",
    "BucketName",
    "DashboardName",
    "InferenceComponentName",
    "EndpointName",
    "Name",
    "RepositoryName",
    "RoleName",
    "TopicName",
)
_ARNS = {
    "CloudWatch::Alarm": ("cloudwatch", "alarm:{}"),
    "CodeBuild::Project": ("codebuild", "project/{}"),
    "ECR::Repository": ("ecr", "repository/{}"),
    "Lambda::Function": ("lambda", "function:{}"),
    "Logs::LogGroup": ("logs", "log-group:{}:*"),
    "SNS::Topic": ("sns", "{}"),
    "SageMaker::Endpoint": ("sagemaker", "endpoint/{}"),
    "SageMaker::EndpointConfig": ("sagemaker", "endpoint-config/{}"),
    "SageMaker::InferenceComponent": ("sagemaker", "inference-component/{}"),
    "SageMaker::Model": ("sagemaker", "model/{}"),
    "StepFunctions::StateMachine": ("states", "stateMachine:{}"),
}
_REFERRED_TO_BY_ARN = (
    "AWS::ApplicationAutoScaling::ScalingPolicy",
    "AWS::SageMaker::",
    "AWS::SNS::Topic",
    "AWS::StepFunctions::",
    "AWS::IAM::ManagedPolicy",
)


@dataclass
class Resource:
    name: str
    kind: str
    properties: Json
    physical: str
    ref: str
    retained: bool
    attributes: Json
    needs: set[str] = field(default_factory=set)
    exists: bool = False


def plan(stack, name, definition, properties, old):
    """Returns the resource that is to be. It has a new name if it replaces `old`."""
    kind, retained = definition["Type"], definition.get("DeletionPolicy", "Delete") != "Delete"
    if old and _fixed(kind, old.properties) == _fixed(kind, properties):
        return replace(old, properties=properties, retained=retained, attributes={**old.attributes})
    generated = f"{name[:40]}-{secrets.token_hex(6)}"
    generated = generated.lower() if kind == "AWS::S3::Bucket" else generated
    physical = next((properties[key] for key in _NAMES if key in properties), generated)
    if kind == "AWS::ApplicationAutoScaling::ScalableTarget":
        keys = ("ResourceId", "ScalableDimension", "ServiceNamespace")
        physical = "|".join(properties[key] for key in keys)
    service, pattern = _ARNS.get(short := kind.removeprefix("AWS::"), ("mock", "{}"))
    arn = {
        "S3::Bucket": f"arn:aws:s3:::{physical}",
        "IAM::Role": _role(stack.place, physical),
        "IAM::ManagedPolicy": f"arn:aws:iam::{stack.place.account}:policy/{physical}",
    }.get(short, stack.place.arn(service, pattern.format(physical)))
    attributes = {"Arn": arn, f"{kind.rpartition(':')[2]}Name": physical}
    ref = arn if kind.startswith(_REFERRED_TO_BY_ARN) else physical
    return Resource(name, kind, properties, physical, ref, retained, attributes)


def put(stack, resource, old):
    """Creates or updates the resource, and yields while that takes time."""
    resource.exists |= _imports(stack, resource)
    cloud, new = stack.cloud, not resource.exists
    cloud.enforce(stack.place, resource.kind, resource.properties)
    if new:
        cloud.cloudformation.claim(stack.place, resource)
    try:
        if resource.kind.startswith("Custom::"):
            yield from custom_resources.send(stack, resource, "Create" if new else "Update", old)
        elif resource.kind == _NESTED:
            yield from nested_stack.put(stack, resource)
        elif resource.kind == _COMPONENT:
            yield from component_resource.put(stack, resource, old)
        elif resource.kind != "AWS::SageMaker::Endpoint":
            _put(cloud, stack.place, resource, new=new)
        elif new:
            yield from endpoint_resource.create(stack, resource)
        else:
            yield from endpoint_resource.update(stack, resource, old)
        resource.exists = True
    finally:
        if not resource.exists:
            cloud.cloudformation.release(stack.place, resource)


def _imports(stack, resource):
    """Whether the change set takes over a resource of this name, which no stack owns."""
    cloudformation, place = stack.cloud.cloudformation, stack.place
    if resource.exists or not (stack.imports and cloudformation.is_orphan(place, resource)):
        return False
    definition = stack.template["Resources"][resource.name]
    [name] = [it for key, it in definition["Properties"].items() if key in _NAMES]
    given = {"Name": name, "DeletionPolicy": definition.get("DeletionPolicy", "Delete")}
    stack.cloud.enforce(place, "cloudformation:(import)", given)
    return True


def delete(stack, resource):
    if not resource.exists:
        return
    if resource.kind.startswith("Custom::"):
        yield from custom_resources.send(stack, resource, "Delete")
    elif resource.kind == _NESTED:
        yield from nested_stack.delete(stack, resource)
    elif resource.kind == _COMPONENT:
        yield from component_resource.delete(stack, resource)
    elif resource.kind == "AWS::SageMaker::Endpoint":
        yield from endpoint_resource.delete(stack, resource)
    else:
        _delete(stack.cloud, stack.place, resource)
    resource.exists = False
    stack.cloud.cloudformation.release(stack.place, resource)


def _put(cloud, place, resource, *, new):
    given, name, arn = resource.properties, resource.physical, resource.attributes["Arn"]

    def call(service, operation, request):
        cloud.call(Caller(place), service, operation, request)

    match resource.kind.removeprefix("AWS::"):
        case "S3::Bucket":
            if new:
                create_bucket(cloud, place, name)
            tags = {"TagSet": given.get("Tags", [])}
            cloud.client("s3", place).put_bucket_tagging(Bucket=name, Tagging=tags)
        case "S3::BucketPolicy":
            cloud.iam.resource_policies[f"arn:aws:s3:::{given['Bucket']}"] = given["PolicyDocument"]
        case "ECR::Repository":
            cloud.iam.resource_policies[arn] = given.get("RepositoryPolicyText", {"Statement": []})
            if new:
                cloud.ecr.create(place, name, given)
        case "IAM::Role":
            inline = {it["PolicyName"]: it["PolicyDocument"] for it in given.get("Policies", [])}
            cloud.iam.policies.setdefault(arn, {}).update(inline)
            cloud.iam.resource_policies[arn] = given["AssumeRolePolicyDocument"]
        case "IAM::Policy":
            for role in given["Roles"]:
                policies = cloud.iam.policies.setdefault(_role(place, role), {})
                documents = {**policies, name: given["PolicyDocument"]}
                cloud.enforce(place, "iam:(inline)", {"Documents": documents.values()})
                policies |= documents
        case "IAM::ManagedPolicy":
            if new:
                document = json.dumps(given["PolicyDocument"])
                cloud.client("iam", place).create_policy(PolicyName=name, PolicyDocument=document)
        case "IAM::OIDCProvider":
            if new:
                cloud.client("iam", place).create_open_id_connect_provider(Url=given["Url"])
        case "Lambda::Function":
            cloud.functions[arn] = given
        case "Logs::LogGroup":
            logs, key = cloud.client("logs", place), given.get("KmsKeyId")
            if new:
                logs.create_log_group(logGroupName=name, **({"kmsKeyId": key} if key else {}))
            elif key:
                logs.associate_kms_key(logGroupName=name, kmsKeyId=key)
        case "Logs::MetricFilter":
            cloud.sagemaker.filters[name] = given
        case "CodeBuild::Project":
            cloud.codebuild.projects[place, name] = given
        case "SageMaker::Model":
            if new:
                call("sagemaker", "CreateModel", {**given, "ModelName": name})
            cloud.models.models[place, name]["Tags"] = given.get("Tags", [])
        case "SageMaker::EndpointConfig":
            if new:
                call("sagemaker", "CreateEndpointConfig", {**given, "EndpointConfigName": name})
        case "ApplicationAutoScaling::ScalableTarget":
            target = {key: it for key, it in given.items() if key != "ScheduledActions"}
            call("application-autoscaling", "RegisterScalableTarget", target | {"Tags": {}})
            for action in given.get("ScheduledActions", []):
                call("application-autoscaling", "PutScheduledAction", action | _target(name))
        case "ApplicationAutoScaling::ScalingPolicy":
            policy = {key: it for key, it in given.items() if key != "ScalingTargetId"}
            policy |= _target(given["ScalingTargetId"])
            call("application-autoscaling", "PutScalingPolicy", policy)
            cloud.scaling.policies[arn] = policy | {"Place": place}
        case "Scheduler::Schedule":
            call("scheduler", "CreateSchedule", {**given, "Name": name, "ClientToken": name[:36]})
        case "CloudWatch::Alarm":
            cloud.client("cloudwatch", place).put_metric_alarm(**given)
            cloud.alarms.defined[place, name] = given
        case "CloudWatch::Dashboard":
            json.loads(given["DashboardBody"])
        case "SSM::Parameter":
            stored = {key: given[key] for key in ("Name", "Type", "Value")}
            cloud.client("ssm", place).put_parameter(**stored, Overwrite=not new)
        case other if other not in _INERT:
            raise NotImplementedError(other)


def _delete(cloud, place, resource):
    given, name, arn = resource.properties, resource.physical, resource.attributes["Arn"]

    def call(service, operation, request):
        cloud.call(Caller(place), service, operation, request)

    match resource.kind.removeprefix("AWS::"):
        case "S3::Bucket":
            cloud.client("s3", place).delete_bucket(Bucket=name)
            del cloud.iam.owners[arn]
        case "ECR::Repository":
            force = given.get("EmptyOnDelete", False)
            call("ecr", "DeleteRepository", {"repositoryName": name, "force": force})
        case "IAM::Role":
            del cloud.iam.policies[arn]
        case "IAM::Policy":
            for role in given["Roles"]:
                del cloud.iam.policies[_role(place, role)][name]
        case "IAM::ManagedPolicy":
            cloud.client("iam", place).delete_policy(PolicyArn=arn)
        case "Lambda::Function":
            del cloud.functions[arn]
        case "Logs::LogGroup":
            cloud.client("logs", place).delete_log_group(logGroupName=name)
        case "Logs::MetricFilter":
            del cloud.sagemaker.filters[name]
        case "SageMaker::Model":
            call("sagemaker", "DeleteModel", {"ModelName": name})
        case "SageMaker::EndpointConfig":
            call("sagemaker", "DeleteEndpointConfig", {"EndpointConfigName": name})
        case "ApplicationAutoScaling::ScalableTarget":
            call("application-autoscaling", "DeregisterScalableTarget", _target(name))
        case "ApplicationAutoScaling::ScalingPolicy":
            del cloud.scaling.policies[arn]
        case "Scheduler::Schedule":
            call("scheduler", "DeleteSchedule", {"Name": name})
        case "CloudWatch::Alarm":
            cloud.client("cloudwatch", place).delete_alarms(AlarmNames=[name])
            del cloud.alarms.defined[place, name]
        case "SSM::Parameter":
            cloud.client("ssm", place).delete_parameter(Name=name)


def create_bucket(cloud, place, name):
    if (arn := f"arn:aws:s3:::{name}") in cloud.iam.owners:
        raise RefusalError("AlreadyExists", f"{name} already exists")
    cloud.iam.owners[arn] = place.account
    where = {"CreateBucketConfiguration": {"LocationConstraint": place.region}}
    cloud.client("s3", place).create_bucket(
        Bucket=name, **({} if place.region == "us-east-1" else where)
    )


def _fixed(kind, properties):
    """The values whose change replaces a resource."""
    return [_at(properties, path.split("/")[2:]) for path in _create_only(kind)]


@cache
def _create_only(kind):
    """A type that is deleted before it is made again is treated as updated in place."""
    if kind.startswith(("Custom::", "AWS::CDK::")):
        return []
    schema = PROVIDER_SCHEMA_MANAGER.get_resource_schema("us-east-1", kind).schema
    if schema.get("replacementStrategy") == "delete_then_create":
        return []
    return schema.get("createOnlyProperties", [])


def _at(value, path):
    if not path or value is None:
        return value
    if path[0] == "*":
        return [_at(item, path[1:]) for item in value]
    return _at(value.get(path[0]), path[1:])


def _target(ref):
    return dict(
        zip(("ResourceId", "ScalableDimension", "ServiceNamespace"), ref.split("|"), strict=True)
    )


def _role(place, name):
    return f"arn:aws:iam::{place.account}:role/{name}"
