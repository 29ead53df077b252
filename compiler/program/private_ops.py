"""The private torch API that lists the registered ops."""

import torch


def registered_op_names() -> set[str]:
    """Each without its overload, as ``aten.relu``."""
    return {schema.name.replace("::", ".") for schema in torch._C._jit_get_all_schemas()}
