/** Inline edit: a prompt above the selection, which results in an ordinary proposal. */
import React, { type KeyboardEvent, type ReactNode, useEffect, useRef, useState } from 'react';

import { type AgentModel, AgentContext } from '../../agent-model';
import { ProgressIndicator, ReplyEntries } from '../../card/inline-turn';
import type { ReviewModel } from '../../card/review-model';
import type { Attachment, Entry, TurnView } from '../../protocol';
import { getErrorMessage } from '../../store';
import type { IEditor, IRange } from '../../tokens';
import { type IEditorContext, getEditorContext } from './editor-context';
import { getLineRange } from './lines';

/** A longer file is not attached. The model reads the parts that it needs. */
const MAX_ATTACHED_FILE_LENGTH = 12_000;
const RENDER_TIMEOUT_MS = 2000;

const promptDecorationIds = new WeakMap<IEditor, string>();

export async function openInlinePrompt(agent: AgentModel, editor: IEditor): Promise<void> {
  const range = getEditRange(editor);
  // The first request loads the engine. Open the prompt without waiting, or keystrokes would go to the
  // editor.
  const contextPromise = getEditorContext(agent, editor);
  contextPromise.catch(() => undefined);
  editor.removeDecoration(promptDecorationIds.get(editor) ?? '');
  const decorationId: string = editor.addDecoration(range, {
    className: 'jp-AgentEditor-chosen',
    placement: 'above',
    inlineWidget: () => (
      <AgentContext.Provider value={agent}>
        <InlinePrompt {...{ agent, editor, contextPromise, decorationId }} />
      </AgentContext.Provider>
    )
  });
  promptDecorationIds.set(editor, decorationId);
}

/** The selection if there is one, otherwise the whole cell, or the current line of a file. */
function getEditRange(editor: IEditor): IRange {
  const selection = editor.getSelection();
  const lines = editor.getValue().split('\n');
  if (selection.text) {
    return selection;
  }
  return editor.document?.cellId
    ? getLineRange(lines, 0, lines.length - 1)
    : getLineRange(lines, selection.start.line);
}

interface Props {
  agent: AgentModel;
  editor: IEditor;
  contextPromise: Promise<IEditorContext>;
  decorationId: string;
}

function InlinePrompt({ agent, editor, contextPromise, decorationId }: Props): ReactNode {
  const inputRef = useRef<HTMLInputElement>(null);
  const [activeContext, setActiveContext] = useState<IEditorContext | null>(null);
  const [replyEntries, setReplyEntries] = useState<Pick<Entry, 'kind' | 'text'>[]>([]);
  const isSendingRef = useRef(false);
  useEffect(() => inputRef.current?.focus(), []);

  function closePrompt(): void {
    const hadFocus = inputRef.current?.parentElement?.contains(document.activeElement);
    editor.removeDecoration(decorationId);
    if (hadFocus) {
      editor.focus();
    }
  }

  async function sendInstruction(instruction: string): Promise<void> {
    const editorContext = await contextPromise.catch(() => getEditorContext(agent, editor));
    const { conversation } = editorContext;
    const previousTurnId = conversation.turns.at(-1)?.id;
    setActiveContext(editorContext);
    await conversation.submitCommand({
      type: 'ask',
      ...buildEditRequest(editor, editorContext, editor.getDecorationRange(decorationId)!, instruction)
    });
    const turn = await conversation.sendRequest<TurnView | null>('get_last_turn');
    const entries = !turn || turn.id === previousTurnId ? [] : turn.entries;
    const cardEntry = entries.findLast(entry => entry.kind === 'card');
    if (cardEntry) {
      closePrompt();
      await focusProposal(conversation.getReview(cardEntry.text), editor, agent);
    } else {
      setReplyEntries(entries);
    }
  }

  function onKeyDown(event: KeyboardEvent): void {
    const instruction = inputRef.current!.value.trim();
    if (event.nativeEvent.isComposing) {
      return;
    } else if (event.key === 'Escape') {
      void (activeContext ? activeContext.conversation.sendCommand({ type: 'stop' }) : closePrompt());
    } else if (
      event.key === 'Enter' &&
      event.target === inputRef.current &&
      instruction &&
      !isSendingRef.current
    ) {
      isSendingRef.current = true;
      setReplyEntries([]);
      void sendInstruction(instruction)
        .catch(error => setReplyEntries([{ kind: 'error', text: getErrorMessage(error) }]))
        .finally(() => ((isSendingRef.current = false), setActiveContext(null)));
    }
  }

  return (
    <div className="jp-Agent jp-AgentEditor-prompt" onKeyDown={onKeyDown}>
      <input
        ref={inputRef}
        className="jp-Agent-input"
        aria-label="Change to make"
        placeholder="Say what to change"
        readOnly={activeContext !== null}
      />
      <ReplyEntries entries={replyEntries} />
      {activeContext ? (
        <ProgressIndicator conversation={activeContext.conversation} stopKey="Esc" />
      ) : (
        <div className="jp-Agent-changeHead">
          <span className="jp-Agent-note">
            Enter asks for a proposal. Nothing changes until you approve it.
          </span>
          <button className="jp-Agent-link" title="Esc" onClick={closePrompt}>
            Close
          </button>
        </div>
      )}
    </div>
  );
}

function buildEditRequest(
  editor: IEditor,
  { path, cellId }: IEditorContext,
  { start, end }: IRange,
  instruction: string
) {
  const code = editor.getValue();
  const lines = code.split('\n').slice(start.line, end.line + 1);
  const selectedLinesText = lines.join('\n');
  const content = selectedLinesText.slice(
    start.column,
    selectedLinesText.length - lines.at(-1)!.length + end.column
  );
  const attachments: Attachment[] = [];
  if (cellId || code.length <= MAX_ATTACHED_FILE_LENGTH) {
    attachments.push(cellId ? { kind: 'cell', name: cellId } : { kind: 'file', name: path });
  }
  if (content.trim() && content !== code) {
    attachments.push({ kind: 'selection', name: path, content });
  }
  const lastLineNumber = Math.max(start.line + 1, end.line + Math.sign(end.column));
  const lineLabel =
    lastLineNumber > start.line + 1 ? `lines ${start.line + 1}-${lastLineNumber}` : `line ${lastLineNumber}`;
  const locationLabel = cellId
    ? content === code
      ? 'this cell'
      : `${lineLabel} of this cell`
    : `${lineLabel} of ${path}`;
  return { prompt: `/edit ${locationLabel}: ${instruction}`, attachments };
}

/** Focus the proposal, and return the focus to `editor` once the proposal is decided. */
async function focusProposal(review: ReviewModel, editor: IEditor, agent: AgentModel): Promise<void> {
  const findProposalNode = () =>
    agent.currentDocument?.node.querySelector<HTMLElement>(`[data-proposal="${review.id}"]`);
  let hasCursorMoved = false;
  const cursorListener = editor.onDidChangeCursor(() => (hasCursorMoved = true));
  for (const deadline = Date.now() + RENDER_TIMEOUT_MS; !findProposalNode() && Date.now() < deadline;) {
    await new Promise(resolve => setTimeout(resolve, 20));
  }
  cursorListener.dispose();
  if (hasCursorMoved || !editor.hasFocus()) {
    return;
  } else if (!findProposalNode()) {
    return void agent.app.commands.execute('jupyter-agent:open');
  }
  findProposalNode()!.focus();
  review.changed.connect(function restoreEditorFocus() {
    if (review.card?.status !== 'open') {
      review.changed.disconnect(restoreEditorFocus);
      if (document.activeElement === document.body || findProposalNode()?.contains(document.activeElement)) {
        editor.focus();
      }
    }
  });
}
