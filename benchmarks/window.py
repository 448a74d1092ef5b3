"""Times a stretch of steady training. The peers import it too, so it needs only the standard library."""

from dataclasses import dataclass, field

from workload import SAMPLES_A_STEP


@dataclass
class Window:
    """It opens a fifth of its length after the first update, so that compiling and caching are left out."""

    seconds: float
    opens: float | None = None
    _marks: list[tuple[float, int, int]] = field(default_factory=list)

    def closes(self, now: float, steps: int, samples: int) -> bool:
        """Note the totals so far, and say whether that is enough."""
        if self.opens is None and samples:
            self.opens = now + self.seconds / 5
        if self.opens is not None and now >= self.opens:
            self._marks.append((now, steps, samples))
        return bool(self._marks) and now >= self._marks[0][0] + self.seconds

    def steps_a_second(self) -> float:
        seconds, steps, samples = self._spans()
        assert samples == SAMPLES_A_STEP * steps, f"{samples} samples for {steps} steps is other work"
        return steps / seconds

    def samples_a_second(self) -> float:
        seconds, _, samples = self._spans()
        return samples / seconds

    def _spans(self) -> list[float]:
        return [last - first for first, last in zip(self._marks[0], self._marks[-1], strict=True)]
