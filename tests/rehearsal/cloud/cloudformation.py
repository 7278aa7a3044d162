"""CloudFormation's API, as far as the CDK and logitgate use it. moto runs the bootstrap stack."""

import json
from urllib.parse import urlparse

from tests.rehearsal.cloud.calls import RefusalError
from tests.rehearsal.cloud.stack import Stack
from tests.support.intrinsics import broken_rules

_HOLD_SECONDS = 30


class CloudFormation:
    def __init__(self, cloud):
        self._cloud = cloud
        self.stacks, self._change_sets = {}, {}
        self.by_id = {}
        """Deleted ones too."""
        self.before_resource = None
        """Given, it is called with the stack and each resource's type, and may block."""

    def describe_stacks(self, caller, request):
        """The CDK asks by id, and sleeps five seconds if the stack is busy, so its reply waits."""
        stack = self._stack(caller, request)
        if request["StackName"] == stack.id:
            stack.join(_HOLD_SECONDS)
        return {"Stacks": [stack.description()]}

    def list_stacks(self, caller, _):
        here = [it for it in self.stacks.values() if it.place == caller.place]
        keys = ("StackName", "StackStatus", "CreationTime")
        return {"StackSummaries": [{key: it.description()[key] for key in keys} for it in here]}

    def describe_stack_events(self, caller, request):
        return {"StackEvents": self._stack(caller, request).events[::-1]}

    def describe_stack_resources(self, *_):
        """The CDK asks after a failure, only to add to its message."""
        return {"StackResources": []}

    def list_stack_resources(self, *_):
        return {"StackResourceSummaries": []}

    def describe_events(self, *_):
        return {"OperationEvents": []}

    def get_template(self, caller, request):
        return {"TemplateBody": json.dumps(self._stack(caller, request).template)}

    def create_change_set(self, caller, request):
        key = (caller.place, request["StackName"])
        stack = self.stacks[key] if key in self.stacks else Stack(self._cloud, *key)
        change = self._change(caller, stack, request)
        self.stacks[key] = self.by_id[stack.id] = stack
        name = request["ChangeSetName"]
        self._change_sets[stack.id, name] = change
        return {"Id": name, "StackId": stack.id}

    def describe_change_set(self, caller, request):
        stack, name = self._stack(caller, request), request["ChangeSetName"]
        if (stack.id, name) not in self._change_sets:
            raise RefusalError("ChangeSetNotFound", f"{name} does not exist")
        found = {"ChangeSetName": name, "ChangeSetId": name, "StackId": stack.id, "Changes": []}
        found |= {"StackName": stack.name, "CreationTime": stack.events[-1]["Timestamp"]}
        if self._change_sets[stack.id, name] == (stack.template, stack.parameters):
            reason = "The submitted information didn't contain changes."
            return found | {"Status": "FAILED", "StatusReason": reason}
        return found | {"Status": "CREATE_COMPLETE", "ExecutionStatus": "AVAILABLE"}

    def delete_change_set(self, caller, request):
        self._change_sets.pop((self._stack(caller, request).id, request["ChangeSetName"]), None)
        return {}

    def execute_change_set(self, caller, request):
        stack = self._stack(caller, request)
        stack.start(*self._change_sets.pop((stack.id, request["ChangeSetName"])))
        return {}

    def update_stack(self, caller, request):
        stack = self._stack(caller, request)
        if (change := self._change(caller, stack, request)) == (stack.template, stack.parameters):
            raise RefusalError("ValidationError", "No updates are to be performed.")
        stack.start(*change)
        return {"StackId": stack.id}

    def cancel_update_stack(self, caller, request):
        if (stack := self._stack(caller, request)).status != "UPDATE_IN_PROGRESS":
            raise RefusalError("ValidationError", f"{stack.name} is {stack.status}")
        stack.cancelled.set()
        return {}

    def delete_stack(self, caller, request):
        if stack := self._find(caller, request):
            stack.start_delete()
        return {}

    def _change(self, caller, stack, request):
        if stack.status.endswith("_IN_PROGRESS") and stack.status != "REVIEW_IN_PROGRESS":
            raise RefusalError("ValidationError", f"{stack.name} is {stack.status}")
        if url := request.get("TemplateURL"):
            path = urlparse(url).path[1:]
            self._cloud.iam.require(caller, "s3:GetObject", f"arn:aws:s3:::{path}")
            bucket, key = path.split("/", 1)
            stored = self._cloud.client("s3", caller.place).get_object(Bucket=bucket, Key=key)
            request = {**request, "TemplateBody": stored["Body"].read()}
        template = json.loads(request["TemplateBody"])
        parameters = {key: it.get("Default") for key, it in template.get("Parameters", {}).items()}
        for item in request.get("Parameters", []):
            if (key := item["ParameterKey"]) not in parameters:
                raise RefusalError("ValidationError", f"{key} is not in the template")
            parameters[key] = item.get("ParameterValue", stack.parameters.get(key))
        if broken := broken_rules(template, parameters):
            raise RefusalError("ValidationError", f"Parameter validation failed: {broken[0]}")
        return template, parameters

    def _find(self, caller, request):
        name = request["StackName"]
        return self.by_id.get(name) or self.stacks.get((caller.place, name))

    def _stack(self, caller, request):
        if not (stack := self._find(caller, request)):
            raise RefusalError(
                "ValidationError", f"Stack with id {request['StackName']} does not exist"
            )
        return stack
