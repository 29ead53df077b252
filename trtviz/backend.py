"""The entry point that torch loads for ``torch.compile(model, backend="trtviz")``."""

from trtviz.session.own_compiler import require_own_compiler

require_own_compiler()

from compiler.dynamo.backend import Backend  # noqa: E402  (only once it is known to be ours)

BACKEND = Backend()
