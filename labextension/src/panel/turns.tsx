import React, { memo, type ReactNode, startTransition, useEffect, useState } from 'react';

import { useAgent } from '../agent-model';
import { CardView, StatusMessages } from '../card/card';
import { CodeRunRow } from '../card/code-run';
import { CommandButtons } from '../card/command-buttons';
import type { ConversationClient } from '../card/review-model';
import { openTrace } from '../card/review-widget';
import { Collapsible, Notice } from '../components';
import type { Conversation } from '../conversation';
import { type Entry, type TurnView, WORKFLOW_SUGGESTIONS } from '../protocol';
import { useAutoScroll } from './auto-scroll';
import { PlanControls } from './plan-controls';
import { Markdown } from './markdown';

const TONES_BY_KIND = { info: 'plain', warning: 'warning', error: 'bad' } as const;
// As in panel.css, where the turns before these are laid out only near the viewport.
const EAGER_TURN_COUNT = 3;

export function TurnList({ conversation }: { conversation: Conversation }): ReactNode {
  const { commands } = useAgent().app;
  const { turns, state, busy, activity } = conversation;
  const lastTurn = turns.at(-1);
  const containerRef = useAutoScroll(lastTurn?.id);
  // Switching notebooks mounts this list during JupyterLab's own longest task, so earlier turns are filled in
  // afterwards, in time slices.
  const [isMounted, setMounted] = useState(false);
  useEffect(() => startTransition(() => setMounted(true)), []);

  const proposalIdsInTurns = new Set(
    turns.flatMap(turn => turn.entries.filter(entry => entry.kind === 'card').map(entry => entry.text))
  );
  const otherNotebookProposals =
    state?.pending.filter(proposal => proposal.notebook && proposal.notebook !== state.status.notebook) ?? [];
  return (
    <div ref={containerRef} className="jp-Agent-scroller" role="log" aria-busy={busy}>
      <div>
        {conversation.hasEarlierTurns && (
          <button
            className="jp-Agent-link"
            onClick={() => conversation.loadEarlierTurns().catch(error => conversation.showError(error))}
          >
            Show earlier turns
          </button>
        )}
        {state && !turns.length && <WelcomeMessage conversation={conversation} />}
        {turns.map((turn, index) => (
          <Turn
            key={turn.id}
            turn={turn}
            conversation={conversation}
            showsEntries={isMounted || index >= turns.length - EAGER_TURN_COUNT}
          />
        ))}
        {conversation.recentReviews.map(
          review => proposalIdsInTurns.has(review.id) || <CardView key={review.id} review={review} />
        )}
        {otherNotebookProposals.map(({ id, notebook }) => (
          <div key={id} className="jp-Agent-note">
            A proposal is waiting in{' '}
            <button
              className="jp-Agent-link"
              onClick={() =>
                commands.execute('docmanager:open', { path: conversation.resolveServerPath(notebook!) })
              }
            >
              {notebook}
            </button>
          </div>
        ))}
        {busy && (
          <div className="jp-Agent-activity" role="status">
            {activity?.activity || 'Working'}
          </div>
        )}
        {state?.status.queued_prompts.map((prompt, index) => (
          <div key={index} className="jp-Agent-queued">
            <div className="jp-Agent-asked">{prompt}</div>
            <div className="jp-Agent-note">Queued for the model’s next request</div>
          </div>
        ))}
        {!busy && lastTurn?.plan_prompt && (
          <PlanControls key={lastTurn.id} conversation={conversation} planPrompt={lastTurn.plan_prompt} />
        )}
        {!busy && lastTurn?.end === 'limit' && (
          <button
            className="jp-Agent-button"
            data-primary
            onClick={() => conversation.sendCommand({ type: 'continue' })}
          >
            Continue
          </button>
        )}
      </div>
    </div>
  );
}

function WelcomeMessage({ conversation }: { conversation: Conversation }): ReactNode {
  const agent = useAgent();
  return (
    <div className="jp-Agent-welcome">
      <h3>Ask about this {conversation.target.notebook ? 'notebook' : 'project'}</h3>
      <p>
        The agent answers questions about your data and code, and proposes changes. Nothing changes until you
        approve it.
      </p>
      {WORKFLOW_SUGGESTIONS.map(({ name, detail }) => (
        <button
          key={name}
          onClick={() => {
            conversation.promptState.setContent(`${name} `);
            agent.requestFocus();
          }}
        >
          <code>{name}</code> {detail}
        </button>
      ))}
    </div>
  );
}

const Turn = memo(function Turn(props: {
  turn: TurnView;
  conversation: Conversation;
  showsEntries: boolean;
}) {
  const { turn, conversation, showsEntries } = props;
  return (
    <article className="jp-Agent-turn">
      <div className="jp-Agent-asked" data-automatic={turn.automatic}>
        {turn.prompt}
      </div>
      {showsEntries &&
        turn.entries.map((entry, index) => (
          <EntryView key={index} entry={entry} conversation={conversation} />
        ))}
      {turn.end && (
        <div className="jp-Agent-footer">
          <span>
            {turn.end === 'stopped' && 'Stopped · '}
            {turn.footer}
          </span>
          <TraceButton conversation={conversation} turn={turn.id} />
        </div>
      )}
    </article>
  );
});

export function TraceButton({
  conversation,
  turn
}: {
  conversation: ConversationClient;
  turn: string;
}): ReactNode {
  const agent = useAgent();
  return (
    <button
      className="jp-Agent-link"
      title="Everything that was sent, called and decided in this turn"
      onClick={() => openTrace(agent, conversation, turn).catch(error => conversation.showError(error))}
    >
      Trace
    </button>
  );
}

const EntryView = memo(function EntryView({
  entry,
  conversation
}: {
  entry: Entry;
  conversation: Conversation;
}) {
  const agent = useAgent();
  switch (entry.kind) {
    case 'text':
      return <Markdown text={entry.text} />;
    case 'card':
      return <CardView review={conversation.getReview(entry.text)} />;
    case 'prompt':
      return <div className="jp-Agent-asked">{entry.text}</div>;
    case 'tool':
      return entry.code.length ? (
        <CodeRunRow entry={entry} conversation={conversation} />
      ) : (
        <div className="jp-Agent-tool" data-state={entry.state}>
          <Collapsible
            summary={
              <>
                {entry.text} <span className="jp-Agent-note">{entry.summary}</span>
              </>
            }
          >
            <pre>{entry.detail}</pre>
          </Collapsible>
          <CommandButtons conversation={conversation} buttons={entry.buttons} />
        </div>
      );
    case 'result':
      return (
        <div className="jp-Agent-result">
          <StatusMessages messages={entry.messages} />
          <CommandButtons conversation={conversation} buttons={entry.buttons} />
        </div>
      );
    case 'setup':
      return (
        <Notice tone="warning">
          {/* Only the bold heading is shown. The remaining text describes the setup for magics. */}
          <Markdown text={entry.text.match(/^\*\*.+?\*\*/)?.[0] ?? entry.text} />
          <button className="jp-Agent-button" data-primary onClick={() => agent.showView('setup')}>
            Set up a model
          </button>
        </Notice>
      );
    default:
      return (
        <Notice tone={TONES_BY_KIND[entry.kind]}>
          {entry.text}
          <CommandButtons conversation={conversation} buttons={entry.buttons} />
        </Notice>
      );
  }
});
