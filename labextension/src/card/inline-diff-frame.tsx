import React, { type ReactNode } from 'react';

import { useAgent } from '../agent-model';
import { Notice } from '../components';
import { useStore } from '../store';
import { DecisionButtons, ShortcutHints } from './buttons';
import { type MountOutcome, showOutcome } from './inline-outcome';
import type { ReviewModel } from './review-model';
import { RevisionNotice } from './revision-editor';

interface Props {
  review: ReviewModel;
  title: string;
  kind?: string;
  /** False if another frame has the decision buttons, or if the change is only partly displayed. */
  allowsDecision?: boolean;
  mountOutcome: MountOutcome;
  children: ReactNode;
}

/** Wraps a proposal's diff at its target location: under a cell, or between the lines of a file. */
export function InlineDiffFrame(props: Props): ReactNode {
  const { review, title, kind, allowsDecision = true, mountOutcome, children } = props;
  useStore(review);
  const agent = useAgent();
  const { commands } = agent.app;
  const card = review.card!;
  const otherItemCount = card.changes.length + card.actions.length - 1;
  // Decision buttons appear only if everything that would be approved is displayed, with its warnings.
  const showsDecisionButtons = allowsDecision && !otherItemCount;
  const decisionButtons = card.buttons.filter(button =>
    ['approve', 'approve_and_run', 'reject'].includes(button.command.type)
  );

  return (
    <div
      className="jp-Agent-proposal"
      data-kind={kind}
      data-proposal={allowsDecision ? card.id : undefined}
      tabIndex={-1}
    >
      <div className="jp-Agent-changeHead">
        <strong>{title}</strong>
        <button
          className="jp-Agent-link"
          onClick={() => commands.execute('jupyter-agent:review', review.commandArguments)}
        >
          {otherItemCount ? `Review with ${otherItemCount} more` : 'Review'}
        </button>
      </div>
      {children}
      {review.errorMessage && <Notice tone="bad">{review.errorMessage}</Notice>}
      {showsDecisionButtons && (
        <footer>
          {card.warnings.map(warning => (
            <Notice key={warning} tone="warning">
              {warning}
            </Notice>
          ))}
          <RevisionNotice review={review} />
          <div className="jp-Agent-changeHead">
            <DecisionButtons
              review={review}
              buttons={decisionButtons}
              onDecision={decision => showOutcome(agent, review, decision, mountOutcome)}
            />
            <span className="jp-Agent-note jp-Agent-keys">
              <ShortcutHints />
            </span>
          </div>
        </footer>
      )}
    </div>
  );
}
