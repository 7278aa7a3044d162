"""A stack that is a resource of another. Unlike AWS's, it cleans up before its parent does."""

from tests.rehearsal.cloud.calls import Caller, RefusalError


def put(parent, resource):
    formation, name = parent.cloud.cloudformation, f"{parent.name}-{resource.physical}"
    given = resource.properties
    passed = given.get("Parameters", {}).items()
    request = {"StackName": name, "TemplateURL": given["TemplateURL"]}
    request["Parameters"] = [{"ParameterKey": key, "ParameterValue": it} for key, it in passed]
    child = formation.nested(parent.place, name)
    yield from _at_rest(child)
    resource.exists, resource.ref = True, child.id
    child.start(*formation.change(Caller(parent.place), child, request))
    yield from _at_rest(child)
    if child.status not in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
        reasons = filter(None, (it["ResourceStatusReason"] for it in child.events))
        raise RefusalError("Failed", f"Embedded stack {name} failed: {'; '.join(reasons)}")


def delete(parent, resource):
    child = parent.cloud.cloudformation.nested(parent.place, f"{parent.name}-{resource.physical}")
    child.start_delete()
    yield from _at_rest(child)
    if child.status != "DELETE_COMPLETE":
        raise RefusalError("Failed", f"Embedded stack {child.name} was not deleted")


def _at_rest(stack):
    while not stack.at_rest.is_set():
        yield
