"""From a job and its directory to a running learner."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from gymnasium.envs.registration import EnvSpec
from prometheus_client import CollectorRegistry

from qflock import methods
from qflock.display import showing
from qflock.errors import BadInput
from qflock.interrupts import Interrupts
from qflock.job import Job
from qflock.launch.placement import Placement
from qflock.learner.allowance import Allowance
from qflock.learner.judge import Judge, Snapshot
from qflock.learner.learner import Learner
from qflock.learner.meter import Meter
from qflock.learner.progress import Progress
from qflock.results import Run
from qflock.rpc.address import Address
from qflock.settings.starting import source_of
from qflock.store import segments
from qflock.store.checkpoint import Checkpoint, Ledger
from qflock.store.directory import RunDirectory
from qflock.store.recorder import Recorder
from qflock.telemetry import exported

type Callback = Callable[[Progress], object]


def _by_settings(spec: EnvSpec, job: Job) -> Placement:
    if job.settings.actors:
        from qflock.launch.distributed import Distributed

        return Distributed(spec, job)
    from qflock.launch.lockstep import LockStep

    return LockStep(spec, job)


@dataclass(frozen=True)
class Launch:
    callback: Callback | None
    quiet: bool
    place: Callable[[EnvSpec, Job], Placement] = _by_settings
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise BadInput(f"callback: expected one function (got {self.callback!r})")

    def run(
        self, spec: EnvSpec, job: Job, open_directory: Callable[[ExitStack], RunDirectory], start: Checkpoint | None
    ) -> Run:
        settings, interrupts, registry = job.settings, Interrupts(), CollectorRegistry()
        ledger, allowance = start.ledger if start else Ledger(), Allowance(settings.env_restarts)
        with interrupts.caught(), ExitStack() as stack:
            placement = stack.enter_context(closing(self.place(spec, job)))
            stack.enter_context(exported(registry, Address(placement.metrics_host, settings.metrics_port or 0)))
            method = stack.enter_context(methods.find(settings.algo).method(job))
            placement.ready()

            directory = open_directory(stack)
            feed = placement.connect(directory.identity()[0], ledger)
            if start:
                method.restore(start.method, directory.chunks(segments.newest(start.segments, 0, method.memory_rows)))
                ledger.furthest_steps = max(ledger.furthest_steps, directory.furthest_steps(ledger.steps))
            elif settings.start_from is not None:
                method.start_from(source_of(settings)[1])
            winner = None if ledger.winner_steps is None else Snapshot(ledger.winner_steps, directory.policy()[1])
            meter = Meter(job, ledger, method, feed, self.started)
            registry.register(meter)
            feed.open(meter.live_status)
            title = "Training {} on {device} ({precision}) in {}".format(
                settings.algo, directory.path, **method.hardware
            )
            Learner(
                job,
                method,
                ledger,
                feed,
                Recorder(directory, job, start),
                Judge(settings, ledger, placement.play, winner, allowance),
                meter,
                allowance,
                interrupts,
                self.callback,
                stack.enter_context(showing(title, settings.steps, ledger.steps, self.quiet)),
            ).run()
            placement.finish()
            return Run(directory.path, job)
