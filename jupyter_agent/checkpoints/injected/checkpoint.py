"""One uninterrupted run of approved code: the state before it, the state after it, and how to revert it."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from jupyter_agent.checkpoints.injected.module_state import read_module_state, revert_module_state
from jupyter_agent.checkpoints.injected.object_graph import ObjectGraph, collect_definitions, get_shell
from jupyter_agent.checkpoints.injected.pickling import RestoreUnpickler, unwrap_variable
from jupyter_agent.checkpoints.injected.snapshot import Job, Snapshot, SnapshotLostError
from jupyter_agent.checkpoints.injected.tasks import Fingerprint, TaskFailure

CHANGED_SINCE_REASON = "changed after the run"
SCAN_DELAY_SECONDS = 2
"""Hashing uses every core, so it leaves the approval time for its checks and its result. An undo skips the delay."""

IsEquivalent = Callable[[str, bytes, bytes], bool]
"""Takes a variable's name and two digests."""


class Scan:
    """The fingerprints of a snapshot's variables, computed in the background."""

    def __init__(
        self, snapshot: Snapshot, names: Iterable[str], is_last_job: bool, delay_seconds: float = 0
    ) -> None:
        self._names = sorted(set(names) & set(snapshot.variable_names))
        tasks = [("find_links",), *(("compute_fingerprint", name) for name in self._names)]
        self.job = snapshot.submit_job(tasks, is_last_job, delay_seconds)

    def get_links(self) -> set[tuple[str, str]]:
        links: set[tuple[str, str]] | TaskFailure = self.job.wait_for_results()[0]
        if isinstance(links, TaskFailure):
            raise SnapshotLostError(f"the variables could not be read ({links.reason})")
        return links

    def get_fingerprints(self) -> dict[str, Fingerprint]:
        return {name: result for name, result in self._list_results() if isinstance(result, Fingerprint)}

    def get_digests(self) -> dict[str, bytes]:
        return {name: fingerprint.digest for name, fingerprint in self.get_fingerprints().items()}

    def get_failures(self) -> dict[str, str]:
        return {
            name: result.reason for name, result in self._list_results() if isinstance(result, TaskFailure)
        }

    def close(self) -> None:
        self.job.close()
        self.job.snapshot.close()

    def _list_results(self) -> Iterable[tuple[str, Any]]:
        return zip(self._names, self.job.wait_for_results()[1:])  # noqa: B905


@dataclass
class Report:
    """See `RestoreReport` in client.py."""

    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    uncompared: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    restored_state: list[str] = field(default_factory=list)
    skipped_state: list[str] = field(default_factory=list)
    execution_count: int = 0
    drop_reason: str = ""
    can_retry: bool = False


@dataclass
class _Group:
    """Variables that share mutable objects, and so are reverted together or not at all."""

    members: set[str]
    changed_names: set[str]
    copied_names: list[str]
    """The members that get their value from the snapshot."""
    module_attributes: dict[int, Any]


class Checkpoint:
    def __init__(self, proposal_id: str, root: str, older_pids: list[int]) -> None:
        self.proposal_id, self._root = proposal_id, root
        self._definitions = collect_definitions()
        self._execution_count = len(get_shell().history_manager.input_hist_raw)
        self._old_module_state = self._new_module_state = read_module_state()
        self._start_time_ns = time.time_ns()
        self.snapshot = Snapshot(older_pids, wait_for_detach=False)
        """Call its `require_detached` before the run."""
        self.replaced_names: set[str] = set()
        """The variables that a restore has since replaced with copies, so that this snapshot's ids are outdated."""
        self._reverted_names: set[str] = set()
        self._scans: tuple[Scan, Scan, Job] | None = None

    def record_end_state(self, older_pids: list[int]) -> Snapshot:
        """Return the second fork, which may not have detached yet.

        It exits once it has its digests, so only one fork per checkpoint keeps memory.
        """
        self._new_module_state = read_module_state()
        end_snapshot = Snapshot(older_pids, wait_for_detach=False)
        files_task = ("list_written_files", self._root, self._start_time_ns, time.time_ns())
        files_job = end_snapshot.submit_job([files_task])
        self._scans = (
            Scan(
                self.snapshot,
                self.snapshot.variable_names,
                is_last_job=False,
                delay_seconds=SCAN_DELAY_SECONDS,
            ),
            Scan(
                end_snapshot, end_snapshot.variable_names, is_last_job=True, delay_seconds=SCAN_DELAY_SECONDS
            ),
            files_job,
        )
        return end_snapshot

    def close(self) -> None:
        self.snapshot.close()
        self._definitions.clear()
        for scan in self._scans or ():
            scan.close()

    def restore_variables(
        self, report: Report, is_equivalent: IsEquivalent, pids: list[int]
    ) -> dict[str, bytes]:
        """Revert the run, and add the outcome to `report`. Return the original digests of the copied variables."""
        assert self._scans
        before, after, files_job = self._scans
        before.job.skip_delay()
        after.job.skip_delay()
        if not isinstance(files := files_job.wait_for_results()[0], TaskFailure):
            report.files += files
        report.execution_count = self._execution_count
        restored_state, skipped_state = revert_module_state(self._old_module_state, self._new_module_state)
        report.restored_state += restored_state
        report.skipped_state += skipped_state
        for description in restored_state:
            del self._old_module_state[description]
        if not (groups := self._plan_groups(before, after, report)):
            return {}
        tasks = [
            (
                "pickle_group",
                group.copied_names,
                sorted(group.members - group.changed_names - set(group.copied_names)),
                set(group.module_attributes),
            )
            for group in groups
        ]
        # The old values are pickled while the current ones are hashed.
        members = [name for group in groups for name in group.members]
        with closing(Scan(Snapshot(pids), members, is_last_job=True)) as current:  # noqa: SIM117
            with closing(self.snapshot.submit_job(tasks)) as job:
                job.wait_for_results()
                conflicts = [self._find_conflicts(group, after, current, is_equivalent) for group in groups]
        old_digests, copied_digests = before.get_digests(), {}
        for index, group in enumerate(groups):
            if conflicts[index]:
                _skip_group(group.changed_names, conflicts[index], report)
                report.can_retry = True
            elif self._revert_group(group, job, index, report):
                copied_digests.update({name: old_digests[name] for name in group.copied_names})
        return copied_digests

    def _plan_groups(self, before: Scan, after: Scan, report: Report) -> list[_Group]:
        """Return the groups that the run changed and that can be compared. Add the others to `report`."""
        old_fingerprints, new_fingerprints = before.get_fingerprints(), after.get_fingerprints()
        old_digests, new_digests = before.get_digests(), after.get_digests()
        old_failures, new_failures = before.get_failures(), after.get_failures()
        obstacles = old_failures | new_failures
        report.uncompared.update(
            {name: obstacles[name] for name in old_failures.keys() & new_failures.keys()}
        )
        changed_names = {
            name for name in old_digests | new_digests if old_digests.get(name) != new_digests.get(name)
        } | (old_failures.keys() ^ new_failures.keys())
        changed_names -= self._reverted_names
        for name in changed_names & old_fingerprints.keys() & new_fingerprints.keys():
            # A copy would not revert the module's own object.
            value_id = old_fingerprints[name].value_id
            module_name = old_fingerprints[name].module_attributes.get(value_id)
            if module_name and new_fingerprints[name].value_id == value_id:
                obstacles[name] = f"belongs to the module {module_name}"
        groups = []
        for members in _find_components(changed_names, before.get_links() | after.get_links()):
            if group_obstacles := {name: obstacles[name] for name in members & obstacles.keys()}:
                _skip_group(members & changed_names, group_obstacles, report)
                continue
            copied_names = sorted(members & (changed_names | self.replaced_names) & old_digests.keys())
            module_attributes = {
                value_id: value
                for name in copied_names
                for value_id, holder in old_fingerprints[name].module_attributes.items()
                for value in list(getattr(sys.modules.get(holder), "__dict__", {}).values())
                if id(value) == value_id
            }
            groups.append(_Group(members, members & changed_names, copied_names, module_attributes))
        return groups

    def _find_conflicts(
        self, group: _Group, after: Scan, current: Scan, is_equivalent: IsEquivalent
    ) -> dict[str, str]:
        """Return the variables that prevent `group` from being reverted, each with its reason."""
        expected_digests, current_digests = after.get_digests(), current.get_digests()
        failures = current.get_failures()
        conflicts = {name: failures[name] for name in group.members & failures.keys()}
        for name in group.members - failures.keys():
            expected_digest, digest = expected_digests.get(name, b""), current_digests.get(name, b"")
            if digest != expected_digest and not (
                name in self.replaced_names and is_equivalent(name, digest, expected_digest)
            ):
                conflicts[name] = CHANGED_SINCE_REASON
        if conflicts:
            return conflicts
        connected_names = set().union(*_find_components(group.members, current.get_links()))
        return dict.fromkeys(connected_names - group.members, "assigned after the run")

    def _revert_group(self, group: _Group, job: Job, index: int, report: Report) -> bool:
        namespace, pickled_group = get_shell().user_ns, job.wait_for_results()[index]
        if isinstance(pickled_group, TaskFailure):
            report.skipped.update(dict.fromkeys(sorted(group.changed_names), pickled_group.reason))
            return False
        live_objects = self._definitions | group.module_attributes
        if pickled_group.referenced_variables:
            graph = ObjectGraph()
            for name in pickled_group.referenced_variables:
                live_objects.update(graph.find_nodes(namespace[name]))
        buffers = list(map(job.get_buffer, pickled_group.buffers))
        try:
            loaded_values = RestoreUnpickler(job.get_buffer(pickled_group.data), buffers, live_objects).load()
            values = {name: unwrap_variable(value) for name, value in loaded_values.items()}
        except Exception as error:
            reason = f"{type(error).__name__} while unpickling"
            report.skipped.update(dict.fromkeys(sorted(group.changed_names), reason))
            return False
        namespace.update(values)
        for name in (added_names := group.changed_names - values.keys()):
            namespace.pop(name, None)
        report.restored += group.changed_names - added_names
        report.removed += added_names
        self._reverted_names |= group.changed_names
        return True


def _skip_group(changed_names: set[str], obstacles: dict[str, str], report: Report) -> None:
    first_name = min(obstacles)
    for name in sorted(changed_names):
        report.skipped[name] = (
            obstacles.get(name) or f"shares data with {first_name}: {obstacles[first_name]}"
        )


def _find_components(start_names: set[str], links: set[tuple[str, str]]) -> list[set[str]]:
    """Return the connected components of the undirected graph `links` that contain one of `start_names`."""
    neighbors: dict[str, set[str]] = {}
    for first_name, second_name in links:
        neighbors.setdefault(first_name, set()).add(second_name)
        neighbors.setdefault(second_name, set()).add(first_name)
    components, remaining_names = [], set(start_names)
    while remaining_names:
        component: set[str] = set()
        frontier = {min(remaining_names)}
        while frontier:
            component |= frontier
            frontier = {neighbor for name in frontier for neighbor in neighbors.get(name, ())} - component
        components.append(component)
        remaining_names -= component
    return components
