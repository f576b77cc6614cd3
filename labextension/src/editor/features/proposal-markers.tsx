import { DisposableDelegate, DisposableSet } from '@lumino/disposable';
import React, { type ReactNode } from 'react';

import { type AgentModel, AgentContext, useAgent } from '../../agent-model';
import { HunkList } from '../../card/diff';
import { InlineDiffFrame } from '../../card/inline-diff-frame';
import type { MountOutcome } from '../../card/inline-outcome';
import type { ReviewModel } from '../../card/review-model';
import type { ChangeView, HunkView } from '../../protocol';
import { useStore } from '../../store';
import type { IDecorationOptions, IEditor, IRange } from '../../tokens';
import { runWorkflow } from './editor-context';
import { getLineRange, locateHunk } from './lines';

/**
 * Mark the lines that `change` modifies. In a file, also display the new lines; a cell has an inline diff for
 * that.
 */
export function markProposal(
  agent: AgentModel,
  editor: IEditor,
  review: ReviewModel,
  change: ChangeView,
  originalLines: string[]
): DisposableSet | null {
  const lines = editor.getValue().split('\n');
  const locatedHunks = change.hunks.flatMap(hunk => locateHunk(hunk, originalLines, lines) ?? []);
  if (!locatedHunks.length) {
    return null;
  }
  const markers = new DisposableSet();
  const addDecoration = (range: IRange, options: IDecorationOptions) => {
    const decorationId = editor.addDecoration(range, options);
    markers.add(new DisposableDelegate(() => editor.removeDecoration(decorationId)));
    return decorationId;
  };
  for (const [index, { hunk, start, end, added: addedLines }] of locatedHunks.entries()) {
    const patch = hunk.lines
      .map(({ sign, spans }) => sign + spans.map(span => span.text).join(''))
      .join('\n');
    const hover = {
      text: `Proposed for: ${review.card!.task}`,
      actions: [
        {
          label: 'Review',
          run: () => agent.app.commands.execute('jupyter-agent:review', review.commandArguments)
        },
        { label: 'Explain', run: () => runWorkflow(agent, editor, 'explain', 'the proposed edit', patch) }
      ]
    };
    // For a pure insertion, mark the preceding line.
    const range = getLineRange(lines, Math.max(0, Math.min(start, end - 1)), Math.max(0, end - 1));
    for (let line = range.start.line; line <= range.end.line; line++) {
      markers.add(editor.setLineMarker(line, 'ai-suggestion', hover));
    }
    if (change.kind === 'edit') {
      // The last hunk has the decision buttons, and only if every hunk was located.
      const allowsDecision = index === change.hunks.length - 1;
      const placement = end ? 'below' : 'above';
      try {
        const mountOutcome: MountOutcome = view => {
          const outcomeId = editor.addDecoration(editor.getDecorationRange(decorationId) ?? range, {
            placement,
            inlineWidget: () => (
              <AgentContext.Provider value={agent}>
                <div className="jp-Agent jp-Agent-outcomeHost jp-AgentEditor-proposal">{view}</div>
              </AgentContext.Provider>
            )
          });
          return {
            dispose: () => editor.removeDecoration(outcomeId),
            focusEditor: () => editor.focus(),
            get isDisposed() {
              return editor.isDisposed || !editor.getDecorationRange(outcomeId);
            }
          };
        };
        const decorationId: string = addDecoration(range, {
          className: start < end ? 'jp-AgentEditor-removed' : undefined,
          placement,
          inlineWidget: () => (
            <AgentContext.Provider value={agent}>
              <ProposedLines
                {...{ review, change, allowsDecision, mountOutcome }}
                hunk={{ ...hunk, lines: addedLines }}
              />
            </AgentContext.Provider>
          )
        });
      } catch {
        // A sandboxed editor rejects components. The marker's hover still links to the review.
      }
    }
  }
  return markers;
}

function ProposedLines(props: {
  review: ReviewModel;
  change: ChangeView;
  hunk: HunkView;
  allowsDecision: boolean;
  mountOutcome: MountOutcome;
}): ReactNode {
  const { review, change, hunk, allowsDecision, mountOutcome } = props;
  useStore(review);
  const { commands } = useAgent().app;
  const hunkCount = change.hunks.length;
  const label = hunk.lines.length ? 'Proposed edit' : 'Proposed deletion';
  const title =
    hunkCount > 1 ? `${label} ${hunk.number - change.hunks[0].number + 1} of ${hunkCount}` : label;
  return (
    <div
      className="jp-Agent jp-Agent-inline jp-AgentEditor-proposal"
      // An editor widget stops the propagation of key events, so forward them to the decision shortcuts.
      onKeyDown={event => commands.processKeydownEvent(event.nativeEvent)}
    >
      <InlineDiffFrame {...{ review, title, allowsDecision, mountOutcome }}>
        <HunkList review={review} change={{ ...change, hunks: [hunk] }} />
        {allowsDecision && hunkCount > 1 && (
          <div className="jp-Agent-note">
            {review.selectedNumbers.length} of {review.itemNumbers.length} hunks are selected, here and above.
          </div>
        )}
      </InlineDiffFrame>
    </div>
  );
}
