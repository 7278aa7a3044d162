"""Creates, updates, rolls back and deletes one stack, a resource at a time."""

import re
import threading
import traceback
import uuid
from datetime import UTC, datetime

from tests.rehearsal.cloud import resources
from tests.rehearsal.cloud.calls import RefusalError
from tests.support.intrinsics import evaluate


class Stack:
    def __init__(self, cloud, place, name):
        self.cloud, self.place, self.name = cloud, place, name
        self.id = place.arn("cloudformation", f"stack/{name}/{uuid.uuid4()}")
        self.template, self.parameters, self.resources, self.outputs = {}, {}, {}, []
        self.events, self.cancelled, self.deleting = [], threading.Event(), False
        self._worker = None
        self._set("REVIEW_IN_PROGRESS")
        self.created = self.events[0]["Timestamp"]

    def description(self):
        given = [{"ParameterKey": key, "ParameterValue": it} for key, it in self.parameters.items()]
        return {
            "StackId": self.id,
            "StackName": self.name,
            "StackStatus": "DELETE_IN_PROGRESS" if self.deleting else self.status,
            "CreationTime": self.created,
            "Parameters": given,
            "Outputs": self.outputs,
        }

    def start(self, template, parameters):
        if self.status.endswith("_IN_PROGRESS") and self.template:
            raise RefusalError("ValidationError", f"{self.name} is {self.status}")
        verb = "UPDATE" if self.template else "CREATE"
        self.cancelled.clear()
        self._set(f"{verb}_IN_PROGRESS")
        worker = threading.Thread(target=self._operate, args=[verb, template, parameters])
        worker.start()
        self._worker = worker

    def start_delete(self):
        self.cancelled.set()
        self.deleting = True
        worker = threading.Thread(target=self._delete, args=[self._worker])
        worker.start()
        self._worker = worker

    def join(self, seconds):
        """Waits until the running operation ends, or for that long."""
        if self._worker:
            self._worker.join(seconds)

    def _delete(self, earlier):
        if earlier:
            earlier.join()
        self._set("DELETE_IN_PROGRESS")
        if gone := self._clean(list(self.resources.values()), retaining=True):
            self.cloud.cloudformation.stacks.pop((self.place, self.name), None)
        self._set("DELETE_COMPLETE" if gone else "DELETE_FAILED")
        self.deleting = False

    def _operate(self, verb, template, parameters):
        before, old = (self.template, self.parameters), dict(self.resources)
        self.template, self.parameters = template, parameters
        succeeded = self._apply(verb)
        new = self.resources
        replaced = [name for name in old if new[name].ref != old[name].ref]
        if succeeded:
            self.resources = {name: new[name] for name in _in_order(template)}
            leaving = [name for name in old if name in replaced or name not in self.resources]
            self._clean([old[name] for name in leaving], retaining=True)
            self._set(f"{verb}_COMPLETE")
            return
        prefix, restored = "UPDATE_" if verb == "UPDATE" else "", True
        self._set(f"{prefix}ROLLBACK_IN_PROGRESS")
        self.resources = {name: (old if name in replaced else new)[name] for name in old}
        self.cancelled.clear()
        if verb == "UPDATE":
            self.template, self.parameters = before
            restored = self._apply("UPDATE", rolling_back=True)
        made = [new[name] for name in new if name in replaced or name not in old]
        cleaned = self._clean(made, retaining=False)
        self._set(f"{prefix}ROLLBACK_{'COMPLETE' if restored and cleaned else 'FAILED'}")

    def _apply(self, verb, *, rolling_back=False):
        for name in _in_order(self.template):
            definition, old = self.template["Resources"][name], self.resources.get(name)
            try:
                properties = evaluate(definition.get("Properties", {}), self._lookup)
                if old and old.properties == properties:
                    continue
                if not rolling_back and (hook := self.cloud.cloudformation.before_resource):
                    hook(self, definition["Type"])
                if self.cancelled.is_set():
                    raise RefusalError("Cancelled", "Resource update cancelled")
                self.resources[name] = resources.put(self, name, definition, properties, old)
            except Exception as error:
                self._fail(name, definition["Type"], verb, error)
                return False
            self._event(name, definition["Type"], f"{verb}_COMPLETE")
        self.outputs = [
            {
                "OutputKey": key,
                "OutputValue": it["Value"],
                "ExportName": it.get("Export", {}).get("Name"),
            }
            for key, it in evaluate(self.template.get("Outputs", {}), self._lookup).items()
        ]
        return True

    def _clean(self, leaving, *, retaining):
        for resource in reversed(leaving):
            try:
                if not (retaining and resource.retained):
                    resources.delete(self, resource)
            except Exception as error:
                self._fail(resource.name, resource.kind, "DELETE", error)
                return False
        return True

    def _lookup(self, function, argument):
        if function == "Fn::ImportValue":
            others = [
                it for it in self.cloud.cloudformation.stacks.values() if it.place == self.place
            ]
            outputs = [output for stack in others for output in stack.outputs]
            [value] = [it["OutputValue"] for it in outputs if it["ExportName"] == argument]
            return value
        if function == "Fn::GetAtt":
            return self.resources[argument[0]].attributes[argument[1]]
        known = {
            "AWS::AccountId": self.place.account,
            "AWS::Region": self.place.region,
            "AWS::Partition": "aws",
            "AWS::URLSuffix": "amazonaws.com",
            **self.parameters,
        }
        return known[argument] if argument in known else self.resources[argument].ref

    def _fail(self, name, kind, verb, error):
        if not isinstance(error, RefusalError):
            self.cloud.crashes.append(traceback.format_exc())
        self._event(name, kind, f"{verb}_FAILED", str(error.args[-1]))

    def _set(self, status):
        self._event(self.name, "AWS::CloudFormation::Stack", status)
        self.status = status

    def _event(self, name, kind, status, reason=None):
        self.events.append(
            {
                "StackId": self.id,
                "StackName": self.name,
                "EventId": str(uuid.uuid4()),
                "LogicalResourceId": name,
                "PhysicalResourceId": self.id if name == self.name else name,
                "ResourceType": kind,
                "Timestamp": datetime.now(UTC).isoformat(),
                "ResourceStatus": status,
                "ResourceStatusReason": reason,
            }
        )


def _in_order(template):
    """Policies and log groups come as late as they may, so that a missing dependency shows."""
    definitions = template["Resources"]
    needs = {
        name: set(re.findall(r"'(\w+)'", str(item))) & definitions.keys() - {name}
        for name, item in definitions.items()
    }
    late = ("AWS::IAM::Policy", "Custom::LogitgateLogs")
    order = []
    while needs:
        ready = [name for name, needed in needs.items() if needed <= set(order)]
        order.append(min(ready, key=lambda name: definitions[name]["Type"] in late))
        del needs[order[-1]]
    return order
