"""How many processes the simulated sites get, and which sites share one."""

from collections.abc import Mapping

from ..errors import NeurofedError
from ..settings.memory import aggregator_bytes, gpu_bytes, site_bytes
from ..settings.plan import AnyPlan

# With more sites a core than this, starting a process for each costs more than it can gain.
MOST_PROCESSES_A_CORE = 3


def place_sites(
    cases: Mapping[str, int],
    plan: AnyPlan,
    model_bytes: int,
    cores: int,
    memory: int,
    gpu_memory: int | None = None,
) -> list[list[str]]:
    """The sites of each process, given their numbers of cases."""
    each, fixed = site_bytes(plan, model_bytes), aggregator_bytes(model_bytes)
    # A site keeps its contribution until the masked sum is done.
    fixed += plan.rules.masking * len(cases) * model_bytes
    if (room := (memory - fixed) // each) < 1:
        raise NeurofedError(
            f"This model needs about {(fixed + each) / 1e9:.0f} GB of memory, and the machine has "
            f"{memory / 1e9:.0f}. Choose a smaller model."
        )
    if gpu_memory is not None:
        room = min(room, max(1, gpu_memory // gpu_bytes(plan, model_bytes)))
    if len(cases) <= min(room, MOST_PROCESSES_A_CORE * cores):
        return [[site] for site in cases]
    processes: list[list[str]] = [[] for _ in range(min(room, cores))]
    for site in sorted(cases, key=cases.__getitem__, reverse=True):
        min(processes, key=lambda hosted: sum(cases[other] + 1 for other in hosted)).append(site)
    return [sorted(hosted) for hosted in processes]
