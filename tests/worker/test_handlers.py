"""The list of jobs and the list of their handlers agree, which mypy cannot see."""

import dataclasses
import inspect
import typing

import pytest

from compiler.protocol import requests
from compiler.worker.jobs.handlers import HANDLERS

JOBS = [job for job in requests.Job.__subclasses__() if job.__module__ == requests.__name__]


@pytest.mark.parametrize("job", JOBS)
def test_a_handler_takes_its_jobs_fields_and_gives_its_result(job):
    handler, fields = HANDLERS[job], {field.name: None for field in dataclasses.fields(job)}
    inspect.signature(handler).bind("model", "progress", "settings", **fields)
    [result] = typing.get_args(job.__orig_bases__[0])
    assert typing.get_type_hints(handler)["return"] == result
