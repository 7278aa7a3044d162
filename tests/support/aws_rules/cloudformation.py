"""CloudFormation's rules for stacks, templates and the resources in them.

Some subjects are steps of a stack's work and not calls: `(template)`, `(create)`, `(import)` and
`(unexport)`.
"""

import json
from functools import partial
from itertools import takewhile

from tests.support.aws_rules import table

rule = partial(table.rule, code="ValidationError")

_GUIDE = "docs.aws.amazon.com/AWSCloudFormation/latest/UserGuide"
_UPDATABLE = (
    "CREATE_COMPLETE",
    "IMPORT_COMPLETE",
    "UPDATE_COMPLETE",
    "UPDATE_ROLLBACK_COMPLETE",
    "REVIEW_IN_PROGRESS",
)
_STACK = {"StackName": "s"}
_NAMED_ROLE = {"Type": "AWS::IAM::Role", "Properties": {"RoleName": "r"}}


def _being(status):
    return {"cloudformation:DescribeStacks": {"Stacks": [{"StackStatus": status}]}}


def _status(request, look):
    found = look("cloudformation:DescribeStacks", StackName=request["StackName"])
    return found and found["Stacks"][0]["StackStatus"]


@rule(
    "cloudformation:UpdateStack cloudformation:CreateChangeSet cloudformation:ExecuteChangeSet",
    source=f"{_GUIDE}/view-stack-events.html, the status codes",
    example=_STACK,
    seeing=_being("UPDATE_ROLLBACK_FAILED"),
)
def update_of_a_busy_or_broken_stack(request, look):
    """The stack is in a state in which it can not be updated."""
    return _status(request, look) not in (None, *_UPDATABLE)


@rule(
    "cloudformation:CreateChangeSet",
    source="botocore: CreateChangeSetInput.ChangeSetType",
    example=_STACK | {"ChangeSetType": "CREATE"},
    seeing=_being("CREATE_COMPLETE"),
)
def change_set_of_the_wrong_type(request, look):
    """A change set of the type CREATE is for a new stack, and UPDATE for one that exists."""
    new = _status(request, look) in (None, "REVIEW_IN_PROGRESS")
    return new != (request.get("ChangeSetType") == "CREATE")


@rule(
    "cloudformation:CancelUpdateStack",
    source="botocore: CancelUpdateStack",
    example=_STACK,
    seeing=_being("UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"),
)
def cancel_without_an_update(request, look):
    """CancelUpdateStack cannot be called from the current stack status."""
    return _status(request, look) != "UPDATE_IN_PROGRESS"


@rule(
    "cloudformation:ContinueUpdateRollback",
    source="botocore: ContinueUpdateRollback",
    example=_STACK,
    seeing=_being("UPDATE_ROLLBACK_IN_PROGRESS"),
)
def continue_without_a_failed_rollback(request, look):
    """ContinueUpdateRollback cannot be called from the current stack status."""
    return _status(request, look) != "UPDATE_ROLLBACK_FAILED"


@rule(
    "cloudformation:ContinueUpdateRollback",
    source="botocore: ContinueUpdateRollbackInput.ResourcesToSkip",
    example=_STACK | {"ResourcesToSkip": ["Endpoint"]},
    seeing={
        "cloudformation:DescribeStackEvents": {
            "StackEvents": [
                {"LogicalResourceId": "s", "ResourceStatus": "UPDATE_ROLLBACK_IN_PROGRESS"},
                {"LogicalResourceId": "Endpoint", "ResourceStatus": "UPDATE_FAILED"},
            ]
        }
    },
)
def skip_of_what_did_not_fail_in_the_rollback(request, look):
    """Only resources that are UPDATE_FAILED because the rollback failed can be skipped."""
    events = look("cloudformation:DescribeStackEvents", StackName=request["StackName"])
    rollback = takewhile(
        lambda it: it["ResourceStatus"] != "UPDATE_ROLLBACK_IN_PROGRESS", events["StackEvents"]
    )
    failed = {it["LogicalResourceId"] for it in rollback if it["ResourceStatus"] == "UPDATE_FAILED"}
    return set(request.get("ResourcesToSkip", [])) - failed


@rule(
    "cloudformation:ContinueUpdateRollback",
    source="botocore: ContinueUpdateRollback",
    example={"ForceRollback": True, "ResourcesToSkip": ["Endpoint"]},
)
def forced_rollback_with_skips(request, _):
    """ForceRollback and ResourcesToSkip exclude each other."""
    return request.get("ForceRollback") and request.get("ResourcesToSkip")


@rule(
    "cloudformation:DeleteStack",
    source=f"{_GUIDE}/troubleshooting.html, on a stack that is stuck in an update",
    example=_STACK,
    seeing=_being("UPDATE_IN_PROGRESS"),
)
def delete_during_an_update(request, look):
    """The stack cannot be deleted while it is being updated."""
    status = _status(request, look) or ""
    return status.startswith("UPDATE_") and status.endswith("_IN_PROGRESS")


@rule(
    "cloudformation:DeleteStack",
    source="botocore: DeleteStackInput.RetainResources",
    example=_STACK | {"RetainResources": ["Bucket"]},
    seeing=_being("CREATE_COMPLETE"),
)
def retain_without_a_failed_delete(request, look):
    """Resources can be retained only when the stack is DELETE_FAILED."""
    return request.get("RetainResources") and _status(request, look) != "DELETE_FAILED"


@rule(
    "cloudformation:UpdateStack cloudformation:CreateChangeSet",
    source="botocore: UpdateStackInput.TemplateBody",
    example={"TemplateBody": "{}", "TemplateURL": "https://b.s3.amazonaws.com/t"},
)
def not_one_template(request, _):
    """Give one of TemplateBody, TemplateURL and UsePreviousTemplate."""
    keys = ("TemplateBody", "TemplateURL", "UsePreviousTemplate")
    return sum(bool(request.get(key)) for key in keys) != 1


@rule(
    "cloudformation:UpdateStack cloudformation:CreateChangeSet",
    source="botocore: UpdateStackInput.TemplateBody",
    example={"TemplateBody": " " * 51_201},
)
def template_too_long_for_a_request(request, _):
    """A template in a request has at most 51,200 bytes."""
    return len(request.get("TemplateBody", "").encode()) > 51_200


@rule(
    "cloudformation:UpdateStack cloudformation:CreateChangeSet",
    source="botocore: Parameter.UsePreviousValue",
    example={"Parameters": [{"UsePreviousValue": True, "ParameterValue": "v"}]},
)
def parameter_both_kept_and_given(request, _):
    """A parameter cannot have both UsePreviousValue and a value."""
    given = request.get("Parameters", [])
    return any(it.get("UsePreviousValue") and "ParameterValue" in it for it in given)


@rule(
    "cloudformation:(template)",
    source="botocore: UpdateStackInput.Capabilities",
    example={"Template": {"Resources": {"R": _NAMED_ROLE}}, "Capabilities": ["CAPABILITY_IAM"]},
    code="InsufficientCapabilitiesException",
)
def iam_resources_without_the_capability(given, _):
    """IAM resources require CAPABILITY_IAM, and named ones CAPABILITY_NAMED_IAM."""
    iam = [it for it in given["Template"]["Resources"].values() if "::IAM::" in it["Type"]]
    named = any({"RoleName", "ManagedPolicyName"} & it.get("Properties", {}).keys() for it in iam)
    enough = {"CAPABILITY_NAMED_IAM"} | (set() if named else {"CAPABILITY_IAM"})
    return iam and not enough & set(given.get("Capabilities", []))


@rule(
    "cloudformation:(template)",
    source=f"{_GUIDE}/cloudformation-limits.html",
    example={"Template": {"Resources": dict.fromkeys(map(str, range(501)), _NAMED_ROLE)}},
)
def template_past_its_quotas(given, _):
    """A template has at most 1 MB, 500 resources, 200 parameters and 200 outputs."""
    template, most = given["Template"], {"Resources": 500, "Parameters": 200, "Outputs": 200}
    too_many = any(len(template.get(section, {})) > count for section, count in most.items())
    return too_many or len(json.dumps(template)) > 1_000_000


@rule(
    "cloudformation:(create)",
    source=f"{_GUIDE}/resources-section-structure.html, on custom names",
    example={"TypeName": "AWS::CloudWatch::Alarm", "Identifier": "a"},
    seeing={"cloudcontrol:GetResource": {"TypeName": "AWS::CloudWatch::Alarm"}},
    code="AlreadyExists",
)
def physical_name_that_is_taken(resource, look):
    """A resource of this type and name already exists. To be replaced, it needs another name."""
    return look("cloudcontrol:GetResource", **resource)


@rule(
    "cloudformation:(import)",
    source=f"{_GUIDE}/import-resources-automatically.html",
    example={"Name": {"Ref": "AWS::Region"}, "DeletionPolicy": "Retain"},
)
def import_without_a_static_name_or_retention(resource, _):
    """To be imported, a resource needs a static name and a DeletionPolicy that retains it."""
    retained = resource["DeletionPolicy"] in ("Retain", "RetainExceptOnCreate")
    return not (isinstance(resource["Name"], str) and retained)


@rule(
    "cloudformation:(unexport)",
    source=f"{_GUIDE}/using-cfn-stack-exports.html",
    example={"ExportName": "bucket"},
    seeing={"cloudformation:ListImports": {"Imports": ["other"]}},
)
def change_of_an_imported_export(export, look):
    """An export cannot be changed or deleted, as it is in use by another stack."""
    return look("cloudformation:ListImports", **export)["Imports"]


@rule(
    "cloudformation:DescribeStackResources",
    source="botocore: DescribeStackResources",
    example={},
)
def not_one_way_to_find_a_stack(request, _):
    """Give one of StackName and PhysicalResourceId."""
    return ("StackName" in request) == ("PhysicalResourceId" in request)
