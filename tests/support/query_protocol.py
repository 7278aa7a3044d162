"""Reads the forms and writes the XML of AWS's query protocol, as CloudFormation speaks it."""

from xml.sax.saxutils import escape


def from_query(form, shape, prefix=""):
    if shape.type_name == "structure":
        members = {key: f"{prefix}.{key}".lstrip(".") for key in shape.members}
        return {
            key: from_query(form, shape.members[key], path)
            for key, path in members.items()
            if _given(form, path)
        }
    if shape.type_name == "list":
        items = []
        while _given(form, path := f"{prefix}.member.{len(items) + 1}"):
            items.append(from_query(form, shape.member, path))
        return items
    read = {"boolean": "true".__eq__, "integer": int}.get(shape.type_name, str)
    return read(form[prefix])


def _given(form, path):
    return any(key == path or key.startswith(f"{path}.") for key in form)


def to_xml(value):
    if isinstance(value, dict):
        return "".join(
            f"<{key}>{to_xml(it)}</{key}>" for key, it in value.items() if it is not None
        )
    if isinstance(value, list):
        return "".join(f"<member>{to_xml(item)}</member>" for item in value)
    return str(value).lower() if isinstance(value, bool) else escape(str(value))
