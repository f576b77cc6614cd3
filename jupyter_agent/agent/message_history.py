"""Build the append-only list of messages for the model from a conversation's events."""

import json
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress

from jupyter_agent.checks.verification_summary import summarize_verification
from jupyter_agent.kernel.cell_results import describe_status
from jupyter_agent.protocol import (
    VERIFY_WORKFLOW,
    ActionEvent,
    CellDryRun,
    CheckEvent,
    CompactionEvent,
    DecisionEvent,
    Event,
    KernelRunEvent,
    Message,
    NoticeEvent,
    PromptEvent,
    ProposalEvent,
    ReplyEvent,
    ToolCall,
    ToolResultEvent,
    VerificationEvent,
)
from jupyter_agent.tools.skills import INSTRUCTIONS_PATTERN

HIDDEN_OUTPUT_TEXT = "[Old output hidden. Call again if you need it.]"
RESULTS_KEY = "results"
"""A key of `sent_checksums` while the outputs of an approved call wait to be sent with the next prompt."""
REPEATED_IMAGE_TEXT = "[An image that is identical to an earlier one is not attached again.]"
SOURCE_KEY_PREFIX = "text "
"""With a handle, the key in `sent_checksums` of the cell source that the model has last received or written."""
MISSING_RESULT_TEXT = "Interrupted: this call has no result."


def compute_checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode('utf-8', 'replace')):x}"


class MessageHistory:
    def __init__(self, events: Iterable[Event]) -> None:
        self.messages: list[Message] = []
        self.sent_checksums: dict[str, str] = {}
        self.instructions: list[str] = []
        """Every prompt that the user typed, which a summary must preserve."""
        self.skill_names: set[str] = set()
        """The skills whose instructions were sent, which a summary must name."""
        self.pending_calls: dict[str, ToolCall] = {}
        self.contains_data = False
        self._pending_updates: list[str] = []
        self._pending_dry_runs: dict[str, CellDryRun] = {}
        """By proposal. They are formatted with the next prompt, which determines whether values are shared."""
        for event in events:
            self.add_event(event)

    def add_event(self, event: Event) -> None:
        match event:
            case PromptEvent() if event.workflow == VERIFY_WORKFLOW:
                pass
            case PromptEvent():
                # Calls remain pending if the process died during a turn. A server rejects every request until they
                # have results.
                self.messages += [
                    Message(role="tool", call_id=call_id, text=MISSING_RESULT_TEXT)
                    for call_id in self.pending_calls
                ]
                self.pending_calls = {}
                self._pending_updates[:0] = [
                    f"[Dry run of {proposal_id}: {summary}.]"
                    for proposal_id, dry_run in self._pending_dry_runs.items()
                    if (summary := dry_run.get_summary(event.with_data))
                ]
                self._pending_dry_runs = {}
                text = "\n\n".join(
                    filter(None, ["\n".join(self._pending_updates), event.context, event.text])
                )
                self._append_without_repeated_images(Message(role="user", text=text, images=event.images))
                self._pending_updates = []
                self.sent_checksums.pop(RESULTS_KEY, None)
                self.sent_checksums |= event.shown
                self.contains_data = event.with_data
                if event.text.lstrip().startswith("/"):
                    self.skill_names.update(INSTRUCTIONS_PATTERN.findall(event.context))
                if not event.automatic:
                    self.instructions.append(event.text)
            case ReplyEvent(message=message) if message.text or message.calls:
                self.messages.append(message)
                self.pending_calls = {call.id: call for call in message.calls}
            case ToolResultEvent() if call := self.pending_calls.pop(event.call_id, None):
                if event.ok and event.tool in ("insert_cell", "edit_cell"):
                    self._record_written_source(call, event.text)
                if event.tool == "read_skill":
                    self.skill_names.update(INSTRUCTIONS_PATTERN.findall(event.text))
                self._append_without_repeated_images(
                    Message(role="tool", call_id=event.call_id, text=event.text, images=event.images)
                )
            case ActionEvent():
                self.sent_checksums[RESULTS_KEY] = event.title
                # No follow-up turn reports an interrupted call.
                if event.code_run and event.code_run.status == "interrupted":
                    self._pending_updates.append(
                        "[Your run_code call was interrupted, and may have run in part.]"
                    )
            case CheckEvent(trial=True) if event.rehearsal:
                self._pending_dry_runs[event.proposal] = event.rehearsal
            case CompactionEvent(summary=""):
                self.messages[: event.upto] = map(hide_tool_output, self.messages[: event.upto])
            case CompactionEvent():
                if event.upto == len(self.messages):
                    self.pending_calls = {}
                self.messages[: event.upto] = [Message(role="user", text=event.summary)]
                self.sent_checksums = {}
            case _:
                self._pending_updates += _format_updates(event)

    def _record_written_source(self, call: ToolCall, result_text: str) -> None:
        """After a partial edit, the checksum is not that of the cell, so the next outline shows the result."""
        with suppress(ValueError, AttributeError):
            arguments = json.loads(call.arguments)
            if match := re.fullmatch(r"Staged (c\d+)\.", result_text):
                source = arguments.get("source") or arguments.get("new", "")
                self.sent_checksums[SOURCE_KEY_PREFIX + match[1]] = compute_checksum(source)

    def _append_without_repeated_images(self, message: Message) -> None:
        if message.images:
            sent_images = {url for previous_message in self.messages for url in previous_message.images}
            new_images = [url for url in dict.fromkeys(message.images) if url not in sent_images]
            note = f"\n{REPEATED_IMAGE_TEXT}" if sent_images.intersection(message.images) else ""
            message = message.model_copy(update={"images": new_images, "text": message.text + note})
        self.messages.append(message)


def hide_tool_output(message: Message) -> Message:
    # A model notices that it lacks a file's content, but not that it has stopped following a skill.
    if message.role == "tool" and INSTRUCTIONS_PATTERN.match(message.text):
        return message
    if message.role == "tool" and (len(message.text) > 2 * len(HIDDEN_OUTPUT_TEXT) or message.images):
        return message.model_copy(update={"text": HIDDEN_OUTPUT_TEXT, "images": []})
    return message.model_copy(update={"images": []}) if message.images else message


def _format_updates(event: Event) -> list[str]:
    """Describe an event that occurred between turns. The text is sent with the next prompt."""
    match event:
        case ProposalEvent(proposal=proposal) if proposal.is_code_request:
            return [f"[Your run_code calls became request {proposal.id}, and run only if it is approved.]"]
        case ProposalEvent(proposal=proposal) if proposal.kept_call:
            handle = proposal.changes[0].cell
            return [
                f"[The user chose to keep a run_code call as cell {handle}, in {proposal.id}, without running it.]"
            ]
        case ProposalEvent(proposal=proposal):
            return [f"[Your edits became proposal {proposal.id}.]"] if proposal.changes else []
        case DecisionEvent(decision="approved") if event.rejected_hunks:
            return [
                f"[The user approved hunks {event.hunks} of {event.proposal} and rejected {event.rejected_hunks}. "
                "Read again before editing.]"
            ]
        case DecisionEvent(decision="approved") if event.handed_over:
            return [
                f"[The user approved {event.proposal}, and has to paste {', '.join(event.handed_over)} by hand.]"
            ]
        case DecisionEvent() if event.decision != "replaced":
            return [f"[The user has {event.decision} {event.proposal}.]"]
        case CheckEvent(trial=False):
            return [f"[Then {result.name}: {result.summary}.]" for result in event.results]
        case VerificationEvent(verification=verification):
            return [
                f"[The user ran {verification.notebook} in a new kernel. It {summarize_verification(verification)}.]"
            ]
        case NoticeEvent() if event.allowed_directory:
            return [f"[The user has allowed reading {event.allowed_directory}.]"]
        case NoticeEvent(checkpoint="restored"):
            return [f"[In the user's kernel: {event.text}]"]
        case KernelRunEvent():
            return [f"[{cell.cell} {describe_status(cell.status)}.]" for cell in event.cells]
    return []
