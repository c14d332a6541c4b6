"""Protobuf message classes from a short table of fields, built at run time with no protoc."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def text_of(raw: bytes) -> str:
    """Names are declared as bytes, since old files do not keep to UTF-8."""
    return raw.decode(errors="replace")


def message_classes(package: str, schema: Mapping[str, Mapping[str, tuple[int, str]]]) -> dict[str, Any]:
    """`schema` maps each message to its fields, as in {"Net": {"name": (1, "string"), "ops": (2, "repeated Op")}}.

    The messages are proto2, and live in a pool of their own so that they cannot clash with an installed framework's.
    "packed" stands for "repeated" where the numbers are written packed.
    """
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declaration) in fields.items():
            *label, kind = declaration.split()
            field = message.field.add(name=field_name, number=number)
            field.label = _Field.LABEL_REPEATED if label else _Field.LABEL_OPTIONAL
            if label == ["packed"]:
                field.options.packed = True
            if kind in schema:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    classes = message_factory.GetMessages([file], pool=descriptor_pool.DescriptorPool())
    return {name: classes[f"{package}.{name}"] for name in schema}
