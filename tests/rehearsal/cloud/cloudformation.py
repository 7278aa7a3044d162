"""CloudFormation's API, as far as the CDK and logitgate use it. moto runs the bootstrap stack."""

import json
from urllib.parse import urlparse

from tests.rehearsal.cloud.calls import RefusalError
from tests.rehearsal.cloud.endpoint_resource import STRICT
from tests.rehearsal.cloud.stack import Stack
from tests.support.intrinsics import broken_rules

_HOLD_SECONDS = 30
_EVENTS_PER_PAGE = 100


class CloudFormation:
    """Also answers as Cloud Control, which says whether a physical name is taken."""

    def __init__(self, cloud):
        self._cloud = cloud
        self.stacks, self._change_sets, self._taken = {}, {}, set()
        self._importing = set()
        self.by_id = {}
        """Deleted ones too."""
        self.reading = STRICT
        """How the handler of endpoints behaves where AWS does not say."""

    def hold(self, caller, request):
        """The CDK asks by id, and sleeps five seconds if the stack is busy, so its reply waits.

        A handler's reply does not, since the stack is waiting for that handler.
        """
        handlers = [it["Role"] for it in list(self._cloud.functions.values())]
        if (stack := self.by_id.get(request.get("StackName"))) and caller.role not in handlers:
            stack.at_rest.wait(_HOLD_SECONDS)

    def claim(self, place, resource):
        name = {"TypeName": resource.kind, "Identifier": resource.physical}
        self._cloud.enforce(place, "cloudformation:(create)", name)
        self._taken.add((place, resource.kind, resource.physical))

    def release(self, place, resource):
        self._taken.discard((place, resource.kind, resource.physical))

    def is_orphan(self, place, resource):
        name = (resource.kind, resource.physical)
        stacks = [it for it in list(self.stacks.values()) if it.place == place]
        held = [it for stack in stacks for it in list(stack.resources.values()) if it.exists]
        return (place, *name) in self._taken and name not in {(it.kind, it.physical) for it in held}

    def nested(self, place, name):
        """Returns the nested stack of this name, which is empty if it is new."""
        if (place, name) not in self.stacks:
            stack = Stack(self._cloud, place, name)
            self.stacks[place, name] = self.by_id[stack.id] = stack
        return self.stacks[place, name]

    def get_resource(self, caller, request):
        if (caller.place, request["TypeName"], request["Identifier"]) not in self._taken:
            raise RefusalError("ResourceNotFoundException", "there is no such resource")
        return {"TypeName": request["TypeName"]}

    def describe_stacks(self, caller, request):
        return {"Stacks": [self._stack(caller, request).description()]}

    def list_stacks(self, caller, _):
        keys = ("StackId", "StackName", "StackStatus", "CreationTime")
        described = [
            it.description() for it in list(self.by_id.values()) if it.place == caller.place
        ]
        return {"StackSummaries": [{key: it[key] for key in keys} for it in described]}

    def list_imports(self, caller, request):
        wanted = json.dumps({"Fn::ImportValue": request["ExportName"]})
        users = [it for it in self._here(caller) if it.resources]
        return {"Imports": [it.name for it in users if wanted in json.dumps(it.template)]}

    def describe_stack_events(self, caller, request):
        events = self._stack(caller, request).events
        end = int(request.get("NextToken", len(events)))
        start = max(0, end - _EVENTS_PER_PAGE)
        return {"StackEvents": events[start:end][::-1]} | ({"NextToken": start} if start else {})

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
        change = self.change(caller, stack, request)
        self.stacks[key] = self.by_id[stack.id] = stack
        name = request["ChangeSetName"]
        self._change_sets[stack.id, name] = change
        if request.get("ImportExistingResources") in (True, "true"):
            self._importing.add((stack.id, name))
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
        key = (stack.id, request["ChangeSetName"])
        stack.start(*self._change_sets.pop(key), imports=key in self._importing)
        self._importing.discard(key)
        return {}

    def update_stack(self, caller, request):
        stack = self._stack(caller, request)
        if (change := self.change(caller, stack, request)) == (stack.template, stack.parameters):
            raise RefusalError("ValidationError", "No updates are to be performed.")
        stack.start(*change)
        return {"StackId": stack.id}

    def cancel_update_stack(self, caller, request):
        self._stack(caller, request).cancel()
        return {}

    def continue_update_rollback(self, caller, request):
        self._stack(caller, request).continue_rollback(request.get("ResourcesToSkip", []))
        return {}

    def delete_stack(self, caller, request):
        if stack := self._find(caller, request):
            stack.start_delete()
        return {}

    def change(self, caller, stack, request):
        if url := request.get("TemplateURL"):
            path = urlparse(url).path[1:]
            self._cloud.iam.require(caller, "s3:GetObject", f"arn:aws:s3:::{path}")
            bucket, key = path.split("/", 1)
            stored = self._cloud.client("s3", caller.place).get_object(Bucket=bucket, Key=key)
            request = {**request, "TemplateBody": stored["Body"].read()}
        template = json.loads(request["TemplateBody"])
        given = request | {"Template": template}
        self._cloud.enforce(caller.place, "cloudformation:(template)", given)
        parameters = {key: it.get("Default") for key, it in template.get("Parameters", {}).items()}
        for item in request.get("Parameters", []):
            if (key := item["ParameterKey"]) not in parameters:
                raise RefusalError("ValidationError", f"{key} is not in the template")
            parameters[key] = item.get("ParameterValue", stack.parameters.get(key))
        if broken := broken_rules(template, parameters):
            raise RefusalError("ValidationError", f"Parameter validation failed: {broken[0]}")
        return template, parameters

    def _here(self, caller):
        return [it for it in list(self.stacks.values()) if it.place == caller.place]

    def _find(self, caller, request):
        name = request["StackName"]
        return self.by_id.get(name) or self.stacks.get((caller.place, name))

    def _stack(self, caller, request):
        if not (stack := self._find(caller, request)):
            raise RefusalError(
                "ValidationError", f"Stack with id {request['StackName']} does not exist"
            )
        return stack
