"""The task that gathers the evidence for `gputop why`. It needs none of the code of captures."""

from collections.abc import Generator
from dataclasses import dataclass

from gputop.diagnose.evidence.host import gather_evidence
from gputop.model.snapshot import Snapshot
from gputop.service import protocol
from gputop.service.workers.launch import QueryTask, TaskControls


@dataclass(frozen=True)
class DiagnoseTask(QueryTask):
    query: protocol.GetDiagnosis
    snapshot: Snapshot
    extra_time_s = 6.0

    def run(self, controls: TaskControls) -> Generator[protocol.Answer, None, None]:
        query = self.query
        evidence = gather_evidence(query.pids, query.slurm_job, query.nccl, self.snapshot)
        yield protocol.Answer(self.request_id, evidence=evidence)
