import { CommandRegistry } from '@lumino/commands';
import React, { type KeyboardEvent, type ReactNode } from 'react';

import { useAgent } from '../agent-model';
import type { Card } from '../protocol';
import { useStore } from '../store';
import { revealFailure } from './reveal-failure';
import type { ReviewModel } from './review-model';
import { revisionStore } from './revisions';

export function DecisionButtons(props: {
  review: ReviewModel;
  buttons: Card['buttons'];
  reason?: string;
  /** Reports the outcome of a click on an open proposal. By default, a failure opens the panel. */
  onDecision?: (decision: Promise<void>) => void;
}): ReactNode {
  const agent = useAgent();
  const { review, buttons, reason, onDecision = decision => revealFailure(agent, review, decision) } = props;
  useStore(revisionStore);
  return (
    <div className="jp-Agent-buttons" onKeyDown={ignoreRunKeys}>
      {buttons.map(button => (
        // Uses `aria-disabled`, because `disabled` would drop the keyboard focus.
        <button
          key={button.label}
          className="jp-Agent-button"
          data-primary={button.primary}
          data-command={button.command.type}
          title={button.hint}
          aria-disabled={!review.isButtonEnabled(button)}
          onClick={event => {
            // Ignore the second click of a double click, which may hit a button that replaced this one.
            if (event.detail < 2) {
              event.currentTarget.closest<HTMLElement>('.jp-Agent-proposal')?.focus({ preventScroll: true });
              const isOpen = review.card?.status === 'open';
              const decision = review.activateButton(button, reason);
              if (isOpen) {
                void onDecision(decision);
              }
            }
          }}
        >
          {button.label}
        </button>
      ))}
    </div>
  );
}

/** Browsers also activate the focused button on Enter with a modifier, which users press to run a cell. */
function ignoreRunKeys(event: KeyboardEvent): void {
  if (event.key === 'Enter' && (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
  }
}

/** The user's current key bindings for the approve and reject commands. */
export function ShortcutHints(): ReactNode {
  const { keyBindings } = useAgent().app.commands;
  const hints = ['approve', 'reject'].flatMap(action => {
    const binding = keyBindings.find(keyBinding => keyBinding.command === `jupyter-agent:${action}`);
    return binding ? `${CommandRegistry.formatKeystroke(binding.keys)} ${action}s` : [];
  });
  return hints.join(' · ');
}
