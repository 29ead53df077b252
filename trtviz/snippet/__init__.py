"""The settings as a ``torch_tensorrt.dynamo.compile`` call, and the dry run that checks it."""

from trtviz.snippet.check import SnippetCheck, check_script
from trtviz.snippet.script import torch_tensorrt_call, write_script

__all__ = ["SnippetCheck", "check_script", "torch_tensorrt_call", "write_script"]
