"""A Griffe extension, so that the reference shows a dataclass's signature as Python has it."""

import griffe


class Fields(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        if str(attr.annotation) == "ClassVar":  # Griffe knows only ClassVar[...]
            attr.labels.discard("instance-attribute")
        if isinstance(attr.value, griffe.ExprCall) and str(attr.value.function) == "parameter":
            attr.value = attr.value.arguments[0]
