"""The checkpoints of this kernel. `client.py` calls the public methods of the store, on the kernel's main thread."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

from jupyter_agent.checkpoints.injected.checkpoint import Checkpoint, Report, Scan
from jupyter_agent.checkpoints.injected.object_graph import get_shell
from jupyter_agent.checkpoints.injected.snapshot import LOW_MEMORY_REASON, Snapshot, SnapshotLostError
from jupyter_agent.checkpoints.injected.snapshot_process import get_spare_bytes
from jupyter_agent.kernel.injected.variable_version import count_run

UNKNOWN_PROPOSAL_REASON = "the kernel has restarted since the run, or is not the one that ran it"
_STORE_ATTRIBUTE = "_jupyter_agent_checkpoints"


class _RestoreScan(NamedTuple):
    """The digests of the variables directly after a restore. A copy has another digest than its original."""

    scan: Scan
    original_digests: dict[str, bytes]
    checkpoints: list[Checkpoint]
    """The checkpoints that know the originals."""


class CheckpointStore:
    """A proposal has several checkpoints if the user's own code ran between its cells."""

    def __init__(self) -> None:
        self._checkpoints: list[Checkpoint] = []
        """Oldest first."""
        self._open_checkpoint: Checkpoint | None = None
        """The checkpoint whose end state is not recorded yet."""
        self._expected_cell: tuple[str, str, str] | None = None
        """The source, the proposal id and the project root of the approved cell that is about to run."""
        self._detaching_fork: tuple[str, Snapshot] | None = None
        """A proposal id and its latest fork, for which the next cell waits instead of the approval."""
        self._running_cell_info: Any = None
        self._drop_reasons: dict[str, str] = {}
        self._unreported_ids: list[str] = []
        self._restore_scans: list[_RestoreScan] = []

    def begin_run(self, proposal_id: str, source: str | None, max_count: int, root: str) -> None:
        self._drop_lost_checkpoints()
        self._running_cell_info = None
        self._expected_cell = None if source is None else (source, proposal_id, root)
        other_ids = dict.fromkeys(
            item.proposal_id for item in self._checkpoints if item.proposal_id != proposal_id
        )
        self._open_checkpoint_for(proposal_id, root)
        if source is None:
            self._wait_for_detach()
        self._set_hooks_enabled(True)
        for old_id in list(other_ids)[: max(0, len(other_ids) + 1 - max_count)]:
            self._drop_proposal(old_id, f"newer ones replaced it (the `checkpoints` setting is {max_count})")

    def end_run(self, proposal_id: str) -> dict[str, Any]:
        self._stop_recording(proposal_id)
        self._drop_lost_checkpoints()
        dropped_ids, self._unreported_ids = self._unreported_ids, []
        return {
            "drop_reason": self._get_drop_reason(proposal_id),
            "dropped_ids": [dropped_id for dropped_id in dropped_ids if dropped_id != proposal_id],
        }

    def restore_variables(self, proposal_id: str) -> dict[str, Any]:
        self._stop_recording(proposal_id)
        self._record_end_state()
        self._wait_for_detach()
        self._drop_lost_checkpoints()
        report = Report(drop_reason=self._get_drop_reason(proposal_id))
        try:
            for checkpoint in reversed(self._list_checkpoints(proposal_id)):
                count_run(get_shell())
                self._record_copies(
                    checkpoint.restore_variables(report, self._is_equivalent, self._list_pids())
                )
        except OSError as error:
            report.drop_reason = str(error)
        if not report.can_retry:
            self._drop_proposal(proposal_id, "")
        report.removed = sorted(set(report.removed) - get_shell().user_ns.keys())
        report.restored = sorted(set(report.restored) - set(report.removed))
        report.files = sorted(set(report.files))
        report.skipped_state = sorted(set(report.skipped_state))
        report.restored_state = sorted(set(report.restored_state) - set(report.skipped_state))
        return asdict(report)

    def _open_checkpoint_for(self, proposal_id: str, root: str) -> None:
        if self._open_checkpoint and self._open_checkpoint.proposal_id == proposal_id:
            return
        self._record_end_state()
        self._wait_for_detach()
        try:
            if get_spare_bytes() < 0 and not self._checkpoints:
                raise SnapshotLostError(LOW_MEMORY_REASON)
            self._open_checkpoint = Checkpoint(proposal_id, root, self._list_pids())
            self._checkpoints.append(self._open_checkpoint)
            self._detaching_fork = (proposal_id, self._open_checkpoint.snapshot)
        except OSError as error:
            self._drop_reasons[proposal_id] = str(error)

    def _record_end_state(self) -> None:
        if self._open_checkpoint:
            self._wait_for_detach()
        checkpoint, self._open_checkpoint = self._open_checkpoint, None
        if checkpoint:
            reason = "recording the state after the run was interrupted"
            try:
                self._detaching_fork = (
                    checkpoint.proposal_id,
                    checkpoint.record_end_state(self._list_pids()),
                )
                reason = ""
            except OSError as error:
                reason = str(error)
            finally:
                if reason:
                    self._drop_proposal(checkpoint.proposal_id, reason)

    def _wait_for_detach(self) -> None:
        fork, self._detaching_fork = self._detaching_fork, None
        if fork and self._list_checkpoints(fork[0]):
            try:
                fork[1].require_detached()
            except OSError as error:
                self._drop_proposal(fork[0], str(error))
        self._disable_unused_hooks()

    def _stop_recording(self, proposal_id: str) -> None:
        if self._expected_cell and self._expected_cell[1] == proposal_id:
            self._expected_cell = None
        if self._open_checkpoint and self._open_checkpoint.proposal_id == proposal_id:
            self._record_end_state()
        self._disable_unused_hooks()

    def _disable_unused_hooks(self) -> None:
        if not (self._open_checkpoint or self._expected_cell or self._detaching_fork):
            self._set_hooks_enabled(False)

    def _set_hooks_enabled(self, is_enabled: bool) -> None:
        events = get_shell().events
        for event, hook in (
            ("pre_run_cell", self._handle_cell_start),
            ("post_run_cell", self._handle_cell_end),
        ):
            with suppress(ValueError):
                events.unregister(event, hook)
            if is_enabled:
                events.register(event, hook)

    def _handle_cell_start(self, info: Any) -> None:
        """The user's cells can be queued around an approved one. Their changes must not count as the run's."""
        if self._running_cell_info:
            return  # A nested cell, as in `%%capture`.
        if self._expected_cell and info.raw_cell == self._expected_cell[0]:
            self._open_checkpoint_for(*self._expected_cell[1:])
            self._running_cell_info, self._expected_cell = info, None
        else:
            self._record_end_state()
        self._wait_for_detach()

    def _handle_cell_end(self, result: Any) -> None:
        if result is None or result.info is self._running_cell_info:
            self._running_cell_info = None

    def _record_copies(self, original_digests: dict[str, bytes]) -> None:
        """Let the other checkpoints recognize the copies, so that consecutive runs can be undone in turn."""
        if original_digests and len(self._checkpoints) > 1:
            for checkpoint in self._checkpoints:
                checkpoint.replaced_names.update(original_digests)
            # Without this scan, the copies only count as changed.
            with suppress(OSError):
                scan = Scan(Snapshot(self._list_pids()), original_digests, is_last_job=True)
                self._restore_scans.append(_RestoreScan(scan, original_digests, list(self._checkpoints)))

    def _is_equivalent(self, name: str, first_digest: bytes, second_digest: bytes) -> bool:
        equivalent_digests = {first_digest}
        for scan, original_digests, _ in reversed(self._restore_scans):
            with suppress(SnapshotLostError):
                if name in original_digests and scan.get_digests().get(name) in equivalent_digests:
                    equivalent_digests.add(original_digests[name])
        return second_digest in equivalent_digests

    def _list_checkpoints(self, proposal_id: str) -> list[Checkpoint]:
        return [checkpoint for checkpoint in self._checkpoints if checkpoint.proposal_id == proposal_id]

    def _list_pids(self) -> list[int]:
        return [checkpoint.snapshot.pid for checkpoint in self._checkpoints]

    def _get_drop_reason(self, proposal_id: str) -> str:
        default_reason = "" if self._list_checkpoints(proposal_id) else UNKNOWN_PROPOSAL_REASON
        return self._drop_reasons.get(proposal_id, default_reason)

    def _drop_lost_checkpoints(self) -> None:
        for checkpoint in [item for item in self._checkpoints if not item.snapshot.is_running]:
            if checkpoint in self._checkpoints:
                self._drop_proposal(checkpoint.proposal_id, checkpoint.snapshot.get_exit_reason())
                self._unreported_ids.append(checkpoint.proposal_id)

    def _drop_proposal(self, proposal_id: str, reason: str) -> None:
        for checkpoint in self._list_checkpoints(proposal_id):
            checkpoint.close()
            self._checkpoints.remove(checkpoint)
            if checkpoint is self._open_checkpoint:
                self._open_checkpoint = None
        self._drop_reasons.pop(proposal_id, None)
        if reason:
            self._drop_reasons[proposal_id] = reason
        while self._restore_scans and set(self._restore_scans[0].checkpoints).isdisjoint(self._checkpoints):
            self._restore_scans.pop(0).scan.close()


def call_store_method(method_name: str, *arguments: Any) -> dict[str, Any]:
    # On the shell, since the server's copy of this module and the kernel's own must use the same store.
    if not (store := vars(get_shell()).get(_STORE_ATTRIBUTE)):
        setattr(get_shell(), _STORE_ATTRIBUTE, store := CheckpointStore())
    try:
        return {"result": getattr(store, method_name)(*arguments)}
    except (Exception, KeyboardInterrupt) as error:
        return {"error": f"{type(error).__name__}: {error}"}
