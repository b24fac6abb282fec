"""A site's part in a run: it prepares its data, and then answers one step after another."""

import logging
import math
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..datasets.exclusions import TRAINED_ON
from ..datasets.seen import find_seen
from ..errors import NeurofedError
from ..files import lock, remove_partial_files
from ..pki.handshake import Unreachable
from ..protocol.messages import Step
from ..runs.audit import AuditLog
from ..runs.files import AUDIT, LOCAL_STATE
from ..settings.plan import AnyPlan
from ..tasks.base import Source
from ..workspace import code_digest
from .cohort import find_cohort
from .connection import Connection, Finished, Relay, Stale
from .participant import Participant
from .policy import require_policy
from .shared_model import MODELS, SharedModel
from .trainer import Trainer
from .warm_start import ensure_seen_record, find_seen_groups

PROGRESS_SECONDS = 2.0

logger = logging.getLogger(__name__)


class Client:
    """Works through a connection, and keeps a heartbeat going meanwhile."""

    def __init__(
        self,
        site: str,
        plan: AnyPlan,
        data: Path,
        shared: SharedModel,
        trainer_type: type[Trainer],
        relay: Relay,
    ) -> None:
        self._site, self._plan, self._data = site, plan, data
        self._shared, self._trainer_type = shared, trainer_type
        shared.sites += 1
        self._audit = AuditLog(LOCAL_STATE / site / AUDIT)
        self._connection = Connection(
            site, plan, relay, shared.digest, self._audit, shared.settings
        )
        # Cases that are cached, and all cases; (0, 0) once all are.
        self._progress = (0, 0)
        # What the heartbeat has heard that ends this site's work.
        self._news: Exception | None = None
        self._stopped = threading.Event()

    def ping(self) -> None:
        if self._connection.greet().initial != self._shared.digest:
            raise NeurofedError("The aggregator's initial model differs. Ask for a new kit.")

    def run(self) -> None:
        try:
            with lock(LOCAL_STATE / self._site / ".lock"):
                self._take_part()
        except Finished:
            raise NeurofedError(
                "The run has ended without this site. Ask the admin for the model."
            ) from None
        except OSError as error:
            raise NeurofedError(
                f"{error}. Check the disk's space and permissions, and start this site again."
            ) from None
        logger.info("The run is finished")

    def _take_part(self) -> None:
        self._audit.write("started", site=self._site, code=code_digest())
        remove_partial_files(MODELS)
        require_policy(self._plan, self._shared.settings.policy, self._site)
        self._connection.greet_if_reachable()
        heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._progress = (0, 1)
        heartbeat.start()
        try:
            with self._shared.turn:
                participant = Participant(self._prepare(), self._shared)
            while not participant.delivered:
                self._heed_news()
                with suppress(Stale):
                    step = self._connection.next_step()
                    with self._shared.turn:
                        self._perform(participant, step)
        finally:
            self._stopped.set()
            heartbeat.join()
            self._connection.leave()
        if self._shared.settings.report:
            with self._shared.turn:
                participant.write_report()

    def _beat(self) -> None:
        """Tell the aggregator that we are at work, however long that takes."""
        pause = 0.0
        while not self._stopped.wait(pause):
            try:
                with suppress(Unreachable):
                    self._connection.report_alive(*self._progress)
            except (NeurofedError, Finished, OSError) as news:
                self._news = news
                return
            pause = self._connection.interval
            pause = min(pause, PROGRESS_SECONDS) if any(self._progress) else pause

    def _heed_news(self) -> None:
        if self._news:
            raise self._news

    def note(self, text: str) -> None:
        logger.warning(text)

    def show(self, stage: str, done: int = 0, total: int | None = None) -> None:
        self._heed_news()
        if total and done % math.ceil(total / 10) == 0:
            logger.info("%s: %d of %d", stage, done, total)

    def _prepare(self) -> Trainer:
        def cached(count: int) -> None:
            self._heed_news()
            self._progress = (self._progress[0] + count, len(cases))

        plan, settings = self._plan, self._shared.settings
        metadata, digest = self._shared.initial.metadata, self._shared.digest
        lineage, external = metadata.get_lineage(), plan.rules.external_validation
        # An external validation assumes nothing at a site that the model's file does not name.
        needs_record = lineage.includes_site(self._site) if external else metadata.round is not None
        if needs_record:
            ensure_seen_record(self._site, metadata, digest)
        cases = find_cohort(self._site, plan, source := Source(self._data, settings, self))
        if external:
            unseen = find_seen(digest, ancestors=lineage.ancestors).leave_out(
                cases, source.excluded
            )
            if needs_record:
                seen = find_seen_groups(self._site, metadata, digest, unseen)
                candidates, unseen = unseen, seen.filter_cases(unseen, "test")
                source.excluded[TRAINED_ON] += len(candidates) - len(unseen)
            cases = [replace(case, split="test", leaked=False) for case in unseen]
        logger.info("Preparing %d %ss, cached in %s", len(cases), plan.unit, settings.cache)
        trainer = self._trainer_type(self._site, plan, self._shared.model, cases, settings, cached)
        trainer.excluded, self._progress = source.excluded, (0, 0)
        logger.info("Ready, computing on %s", trainer.model.device.place)
        return trainer

    def _perform(self, participant: Participant, step: Step) -> None:
        message = participant.answer(step, self._connection.fetch_model)
        if participant.delivered:
            logger.info("The best model is in %s", participant.delivered)
            # We have the model, and the aggregator may exit at any moment.
            with suppress(NeurofedError, Finished):
                self._connection.send(step, *message, persist=False)
            return
        self._heed_news()
        self._connection.send(step, *message)
        if step.stage in ("plain", "masked"):
            logger.info("Sent %s, %d bytes", step.name, len(message[0]))
