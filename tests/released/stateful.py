"""Picks from a cloud assembly what a deployed stack cannot change without losing something."""

import json

_PHYSICAL_NAMES = (
    *("AlarmName", "BucketName", "DashboardName", "EndpointName", "LogGroupName", "Name"),
    *("InferenceComponentName", "RepositoryName", "RoleName", "TopicName"),
)
_STATEFUL = (
    *("AWS::ECR::Repository", "AWS::Logs::LogGroup", "AWS::S3::Bucket"),
    *("AWS::SageMaker::Endpoint", "AWS::SageMaker::InferenceComponent"),
    *("AWS::SNS::Topic", "Custom::"),
)


def stateful(assembly):
    """Maps each stack to its name, its exports, and its stateful or named resources.

    A custom resource comes with its service token, since CloudFormation refuses to change that.
    """
    return {path: _of_stack(assembly, path) for path in sorted(assembly.templates)}


def _of_stack(assembly, path):
    template = assembly.templates[path]
    artifacts = json.loads(assembly.paths[path].with_name("manifest.json").read_text())["artifacts"]
    [stack] = [it for it in artifacts.values() if it.get("displayName") == path]
    found = {"stack name": stack["properties"]["stackName"]}
    for logical_id, resource in template["Resources"].items():
        properties = resource.get("Properties", {})
        kept = {key: properties[key] for key in _PHYSICAL_NAMES if key in properties}
        if kept or resource["Type"].startswith(_STATEFUL):
            kept |= {key: resource[key] for key in ("Type", "DeletionPolicy") if key in resource}
            found[logical_id] = kept | {k: v for k, v in properties.items() if k == "ServiceToken"}
    for output in template.get("Outputs", {}).values():
        if "Export" in output:
            found[f"export {output['Export']['Name']}"] = output["Value"]
    return found
