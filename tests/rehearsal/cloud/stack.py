"""Creates, updates, rolls back and deletes one stack, on the mock's clock."""

import json
import re
import threading
import traceback
import uuid
from functools import partial
from graphlib import TopologicalSorter

from botocore.exceptions import ClientError

from tests.rehearsal.cloud import resources
from tests.rehearsal.cloud.calls import RefusalError
from tests.rehearsal.cloud.custom_resources import as_text
from tests.rehearsal.cloud.work import Work
from tests.support.intrinsics import evaluate

_LATE = ("AWS::IAM::Policy", "Custom::LogitgateLogs")
"""These start as late as they may, so that a missing dependency shows."""
_CLEANUP_TRIES, _CLEANUP_PAUSE_SECONDS = 3, 30


class Stack:
    def __init__(self, cloud, place, name):
        self.cloud, self.place, self.name = cloud, place, name
        self.id = place.arn("cloudformation", f"stack/{name}/{uuid.uuid4()}")
        self.template, self.parameters, self.resources, self.outputs = {}, {}, {}, []
        self.events, self.at_rest = [], threading.Event()
        self.imports = False
        """Whether the change set under way imports the named resources that exist."""
        self._spare = []
        """What the cleanup will delete: replaced resources, or those of a failed update."""
        self._unsettled = set()
        """The resources whose update began and did not succeed."""
        self._work = None
        self._set("REVIEW_IN_PROGRESS")
        self.created = self.events[0]["Timestamp"]

    def __repr__(self):
        return f"<{self.name} is {self.status}>"

    def description(self):
        given = [{"ParameterKey": key, "ParameterValue": it} for key, it in self.parameters.items()]
        return {
            "StackId": self.id,
            "StackName": self.name,
            "StackStatus": self.status,
            "CreationTime": self.created,
            "Parameters": given,
            "Outputs": self.outputs,
        }

    def start(self, template, parameters, *, imports=False):
        verb = "UPDATE" if self.template else "CREATE"
        self._before = (self.template, self.parameters, dict(self.resources))
        self.template, self.parameters, self.imports = template, parameters, imports
        self._begin(f"{verb}_IN_PROGRESS", partial(self._operate, verb))

    def cancel(self):
        self._work.cancelled = True

    def continue_rollback(self, skipped):
        for name in skipped:
            self.resources[name] = self._before[2][name]
            self._unsettled.discard(name)
            self._event(self.resources[name], "UPDATE_COMPLETE", "Resource skipped")
        self._begin("UPDATE_ROLLBACK_IN_PROGRESS", self._restore)

    def start_delete(self):
        """It cancels a create or its rollback."""
        if self.status not in ("DELETE_IN_PROGRESS", "DELETE_COMPLETE"):
            if self._work:
                self._work.abandon()
            self._begin("DELETE_IN_PROGRESS", self._delete)

    def _begin(self, status, operation):
        self._set(status)
        self._work = Work(self.cloud.clock)
        self.cloud.clock.start(self._work.carry_out, operation)

    def _operate(self, verb):
        if self._apply():
            wanted = self.template["Resources"]
            self._spare += [self.resources.pop(it) for it in [*self.resources] if it not in wanted]
            if verb == "UPDATE":
                self._clean_up("UPDATE_COMPLETE")
            self._set(f"{verb}_COMPLETE")
        elif verb == "CREATE":
            self._set("ROLLBACK_IN_PROGRESS")
            gone = self._remove_all(retaining=False)
            self._set("ROLLBACK_COMPLETE" if gone else "ROLLBACK_FAILED")
        else:
            self._set("UPDATE_ROLLBACK_IN_PROGRESS")
            self.template, self.parameters, old = self._before
            replaced, new = {it.name for it in self._spare}, self.resources
            self._spare = [it for name, it in new.items() if name in replaced or name not in old]
            self.resources = {name: (old if name in replaced else new)[name] for name in old}
            self._unsettled &= old.keys() - replaced
            self._restore()

    def _restore(self):
        self._work.cancelled = False
        if self._apply():
            self._clean_up("UPDATE_ROLLBACK_COMPLETE", retaining=False)
            self._set("UPDATE_ROLLBACK_COMPLETE")
        else:
            self._set("UPDATE_ROLLBACK_FAILED")

    def _delete(self):
        self.resources |= {f"{it.name} (spare)": it for it in self._spare}
        self._spare = []
        try:
            self._export([])
        except RefusalError as refusal:
            self._set(self._stable, refusal.args[-1])
            return
        if gone := self._remove_all(retaining=True):
            self.cloud.cloudformation.stacks.pop((self.place, self.name), None)
        self._set("DELETE_COMPLETE" if gone else "DELETE_FAILED")

    def _apply(self):
        """Brings the resources into line with the template. Returns whether it succeeded."""
        definitions = self.template["Resources"]
        needs = {
            name: set(re.findall(r"'(\w+)'", str(item))) & definitions.keys() - {name}
            for name, item in definitions.items()
        }
        for name in TopologicalSorter(needs).static_order():
            needs[name] = needs[name].union(*(needs[it] for it in needs[name]))
        late = {name for name, it in definitions.items() if it["Type"] in _LATE}
        if not self._work.run(needs, lambda name: self._put(name, needs[name]), late=late):
            return False
        outputs = evaluate(self.template.get("Outputs", {}), self._lookup).items()
        try:
            self._export(
                [
                    {
                        "OutputKey": key,
                        "OutputValue": it["Value"],
                        "ExportName": it.get("Export", {}).get("Name"),
                    }
                    for key, it in outputs
                ]
            )
        except RefusalError as refusal:
            self._set(self.status, refusal.args[-1])
            return False
        return True

    def _export(self, outputs):
        for output in self.outputs:
            if output["ExportName"] and output not in outputs:
                export = {"ExportName": output["ExportName"]}
                self.cloud.enforce(self.place, "cloudformation:(unexport)", export)
        self.outputs = outputs

    def _put(self, name, needs):
        definition, old = self.template["Resources"][name], self.resources.get(name)
        properties = evaluate(definition.get("Properties", {}), self._lookup)
        resource = resources.plan(self, name, definition, properties, old)
        resource.needs = needs
        if old and old.properties == properties and name not in self._unsettled:
            old.needs, old.retained = needs, resource.retained
            return
        if old and old.physical != resource.physical:
            self._spare.append(old)
        self.resources[name] = resource
        self._unsettled.add(name)
        steps = resources.put(self, resource, old)
        yield from self._reporting(resource, "UPDATE" if old else "CREATE", steps)
        self._unsettled.discard(name)

    def _clean_up(self, outcome, *, retaining=True):
        """A resource that cannot be deleted is left behind, and the stack still ends whole."""
        self._set(f"{outcome}_CLEANUP_IN_PROGRESS")

        def remove(resource):
            for _ in range(_CLEANUP_TRIES):
                try:
                    return (yield from self._remove(resource, retaining))
                except RefusalError:
                    yield from self.cloud.clock.pause(_CLEANUP_PAUSE_SECONDS)
            self.cloud.cloudformation.release(self.place, resource)

        leaving, self._spare = {it.name: it for it in self._spare}, []
        self._work.cancelled = False
        self._work.run(_dependents(leaving), lambda name: remove(leaving[name]))

    def _remove_all(self, *, retaining):
        def remove(name):
            yield from self._remove(self.resources[name], retaining)
            del self.resources[name]

        return self._work.run(_dependents(self.resources), remove, persistent=True)

    def _remove(self, resource, retaining):
        if not (retaining and resource.retained):
            yield from self._reporting(resource, "DELETE", resources.delete(self, resource))

    def _reporting(self, resource, verb, steps):
        self._event(resource, f"{verb}_IN_PROGRESS")
        try:
            yield from steps
        except GeneratorExit:
            doing = {"CREATE": "creation", "UPDATE": "update", "DELETE": "deletion"}[verb]
            self._event(resource, f"{verb}_FAILED", f"Resource {doing} cancelled")
            raise
        except Exception as error:
            if not isinstance(error, RefusalError | ClientError):
                self.cloud.crashes.append(traceback.format_exc())
            self._event(resource, f"{verb}_FAILED", str(error.args[-1]))
            raise RefusalError("Failed", str(error.args[-1])) from None
        self._event(resource, f"{verb}_COMPLETE")

    def _lookup(self, function, argument):
        if function == "Fn::ImportValue":
            stacks = self.cloud.cloudformation.stacks.values()
            outputs = [output for it in stacks if it.place == self.place for output in it.outputs]
            [value] = [it["OutputValue"] for it in outputs if it["ExportName"] == argument]
            return value
        if function == "Fn::GetAtt":
            return self.resources[argument[0]].attributes[argument[1]]
        known = {
            "AWS::AccountId": self.place.account,
            "AWS::Region": self.place.region,
            "AWS::Partition": "aws",
            "AWS::URLSuffix": "amazonaws.com",
            "AWS::StackId": self.id,
            "AWS::StackName": self.name,
            **self.parameters,
        }
        return known[argument] if argument in known else self.resources[argument].ref

    def _set(self, status, reason=None):
        self._record(self.name, self.id, "AWS::CloudFormation::Stack", status, reason)
        self.status = status
        if status.endswith("_IN_PROGRESS") and status != "REVIEW_IN_PROGRESS":
            self.at_rest.clear()
        else:
            self._stable = status
            self.at_rest.set()

    def _event(self, resource, status, reason=None):
        unborn = resource.kind == "AWS::CloudFormation::Stack" and not resource.exists
        self._record(resource.name, "" if unborn else resource.ref, resource.kind, status, reason)
        if not status.startswith("DELETE"):
            self.events[-1]["ResourceProperties"] = json.dumps(as_text(resource.properties))

    def _record(self, name, physical, kind, status, reason):
        self.events.append(
            {
                "StackId": self.id,
                "StackName": self.name,
                "EventId": str(uuid.uuid4()),
                "LogicalResourceId": name,
                "PhysicalResourceId": physical,
                "ResourceType": kind,
                "Timestamp": self.cloud.now().isoformat(),
                "ResourceStatus": status,
                "ResourceStatusReason": reason,
            }
        )


def _dependents(leaving):
    """What has to be deleted before each of these resources."""
    return {
        key: {other for other, it in leaving.items() if resource.name in it.needs}
        for key, resource in leaving.items()
    }
