/** Replaces a diff that was decided in an editor: the running checks, a problem, and the follow-up turn. */
import type { IDisposable } from '@lumino/disposable';
import React, { type ReactNode, useEffect, useState } from 'react';

import { type AgentModel, useAgent } from '../agent-model';
import type { Conversation } from '../conversation';
import { useStore } from '../store';
import { StatusMessages } from './card';
import { ProgressIndicator, ReplyEntries } from './inline-turn';
import { hasFailed, revealFailure } from './reveal-failure';
import type { ReviewModel } from './review-model';

/** Displays `view` at the location of a diff. The result is disposed with its cell or editor. */
export type MountOutcome = (view: ReactNode) => IDisposable & { focusEditor(): void };

/** Most decisions finish sooner, and a box that appeared for them would make the document jump. */
const PROGRESS_DELAY_MS = 400;

const outcomesByConversation = new WeakMap<Conversation, IDisposable>();

/** Without its warning, a check that timed out or still fails would look like one that passed. */
function hasProblem(review: ReviewModel): boolean {
  return hasFailed(review) || Boolean(review.card?.outcome.some(message => message.tone === 'warning'));
}

export async function showOutcome(
  agent: AgentModel,
  review: ReviewModel,
  decision: Promise<void>,
  mountOutcome: MountOutcome
): Promise<void> {
  const conversation = agent.conversations.get(review.conversation.key)!;
  outcomesByConversation.get(conversation)?.dispose();
  if (agent.isPanelVisible()) {
    return revealFailure(agent, review, decision);
  }
  const previousTurnId = conversation.turns.at(-1)?.id;
  const outcome: ReturnType<MountOutcome> = mountOutcome(
    <InlineOutcome
      {...{ review, conversation, decision, previousTurnId }}
      onClose={() => outcome.dispose()}
      focusEditor={() => outcome.focusEditor()}
    />
  );
  outcomesByConversation.set(conversation, outcome);
  // Approving a deletion or a move of a cell disposes of the cell's widgets.
  await revealFailure(agent, review, decision, () => !outcome.isDisposed);
  if (!hasProblem(review) && conversation.turns.at(-1)?.id === previousTurnId) {
    outcome.dispose();
  }
}

interface Props {
  review: ReviewModel;
  conversation: Conversation;
  decision: Promise<void>;
  /** The last turn before the decision. */
  previousTurnId?: string;
  onClose: () => void;
  /** Stop and Close disappear after a click, which would drop the keyboard focus. */
  focusEditor: () => void;
}

function InlineOutcome(props: Props): ReactNode {
  const { review, conversation, decision, previousTurnId, onClose, focusEditor } = props;
  useStore(review);
  useStore(conversation);
  const { commands } = useAgent().app;
  const [phase, setPhase] = useState<'starting' | 'running' | 'finished'>('starting');
  useEffect(() => {
    const timerId = window.setTimeout(() => setPhase('running'), PROGRESS_DELAY_MS);
    void decision.then(() => {
      window.clearTimeout(timerId);
      setPhase('finished');
    });
    return () => window.clearTimeout(timerId);
  }, [decision]);

  const { turns } = conversation;
  const card = review.card!;
  const laterTurns = turns.slice(turns.findLastIndex(turn => turn.id === previousTurnId) + 1);
  // After an undo or another prompt, the failure may no longer describe the document.
  const isOutdated = card.status === 'undone' || laterTurns.some(turn => !turn.automatic);
  useEffect(() => void (isOutdated && onClose()), [isOutdated, onClose]);
  const entries = laterTurns.flatMap(turn => turn.entries);
  if (card.status === 'open' || (phase !== 'running' && !hasProblem(review) && !entries.length)) {
    return null;
  }
  const cardEntry = entries.findLast(entry => entry.kind === 'card');
  return (
    <section className="jp-Agent-outcome" aria-label="Result of the change" data-failed={hasFailed(review)}>
      <div className="jp-Agent-changeHead">
        <strong>{card.headline}</strong>
        <button className="jp-Agent-link" onClick={() => commands.execute('jupyter-agent:open')}>
          Open the panel
        </button>
        {phase === 'finished' && (
          <button className="jp-Agent-link" onClick={() => (focusEditor(), onClose())}>
            Close
          </button>
        )}
      </div>
      <div className="jp-Agent-outcomeBody">
        <StatusMessages messages={card.outcome} />
        <ReplyEntries entries={entries} />
      </div>
      {cardEntry && <FollowUpLink review={conversation.getReview(cardEntry.text)} onApplied={onClose} />}
      {phase !== 'finished' && <ProgressIndicator conversation={conversation} onStop={focusEditor} />}
    </section>
  );
}

/** Calls `onApplied` once `review` has changed the documents, from whichever view it was approved. */
function FollowUpLink({ review, onApplied }: { review: ReviewModel; onApplied: () => void }): ReactNode {
  useStore(review);
  const { commands } = useAgent().app;
  const isApplied = review.card?.status === 'applied' && review.card.changes.length > 0;
  useEffect(() => void (isApplied && onApplied()), [isApplied, onApplied]);
  return (
    review.card?.status === 'open' && (
      <button
        className="jp-Agent-link"
        onClick={() => commands.execute('jupyter-agent:review', review.commandArguments)}
      >
        Review the new proposal
      </button>
    )
  );
}
