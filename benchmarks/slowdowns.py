"""How many planted slowdowns the detector finds, and how many false ones, in simulated days.

python -m benchmarks.slowdowns [JOBS [FIRST_SEED]]
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator

from benchmarks.targets import Result
from tests.support import simulated_speeds as speeds
from tests.support.simulated_speeds import DAY_S, SimulatedJob

_IN_TIME_S = 120


def _measure_training(seeds: range) -> Iterator[Result]:
    delays: dict[str, list[float | None]] = defaultdict(list)
    false_events = 0
    for seed in seeds:
        job = speeds.make_training_job(seed)
        speeds.plant(job, speeds.VISIBLE * 2 + speeds.OTHERS, DAY_S)
        found, false = speeds.score(job, DAY_S)
        false_events += false
        for planted, wall_s, delay_s in found:
            if not speeds.is_visible(job, planted):
                delays[f"{planted.kind}, in no figure"].append(delay_s)
                continue
            delays[planted.kind].append(delay_s)
            if planted.kind != "creeping":
                delays["all that are sudden and visible"].append(delay_s)
                delays["the same, counting time in which the job does not train"].append(wall_s)
                delays["those of just 20%"] += [delay_s] if planted.factor == 1.2 else []
    for kind, own in sorted(delays.items()):
        late = sum(delay_s is None or delay_s > _IN_TIME_S for delay_s in own)
        most = 10 if kind.startswith("all") else None
        yield Result(f"{kind} ({len(own)}): % not found in 2 min", 100 * late / len(own), most)
        yield Result(f"{kind}: % never found", 100 * own.count(None) / len(own))
    yield Result("false or repeated events a job-day", false_events / len(seeds), 1)


def _measure_healthy(seeds: range) -> Iterator[Result]:
    makers: dict[str, Callable[[int], SimulatedJob]] = {
        "training": speeds.make_training_job,
        "a server with quiet hours": lambda s: SimulatedJob(s, "vllm serve m", demand="daily"),
        "an unrecognised server with quiet hours": lambda s: SimulatedJob(s, "./a", demand="daily"),
        "work in bursts": lambda seed: SimulatedJob(seed, "./a", demand="bursts"),
    }
    for name, make in makers.items():
        own = seeds if name == "training" else seeds[: max(1, len(seeds) // 10)]
        count = sum(len(make(seed).find_slowdowns(DAY_S)) for seed in own)
        yield Result(f"events a job-day with nothing planted: {name}", count / len(own), 1)


def main() -> None:
    count, first = map(int, (sys.argv[1:] + ["100", "1000"][len(sys.argv) - 1 :]))
    for measure in (_measure_training, _measure_healthy):
        for result in measure(range(first, first + count)):
            print(result, flush=True)


if __name__ == "__main__":
    main()
