"""A job as it travels from the learner to an actor."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import safetensors.numpy

from qflock.job import Job
from qflock.policy import Policy
from qflock.settings.live import copied
from qflock.v1.learner_pb2 import GetJobResponse, GivenPolicy


def pack(run: str, job: Job) -> GetJobResponse:
    text = json.dumps(job.to_dict())
    policies = {
        key: GivenPolicy(job=json.dumps(given.job.to_dict()), safetensors=safetensors.numpy.save(given.arrays))
        for key, given in copied(job.settings).items()
    }
    digest = hashlib.sha256(f"{run} {text}".encode()).hexdigest()
    return GetJobResponse(run=run, digest=digest, job=text, policies=policies)


def unpack(offer: GetJobResponse, live: Mapping[str, Any]) -> Job:
    """`live` has the settings that are Python objects, which gRPC does not carry."""
    policies = {
        key: Policy(Job.from_dict(json.loads(given.job)), safetensors.numpy.load(given.safetensors))
        for key, given in offer.policies.items()
    }
    return Job.from_dict(json.loads(offer.job), {**policies, **live})
