/** The parts of a turn that an editor displays in place, without the panel. */
import React, { type ReactNode } from 'react';

import { Notice } from '../components';
import type { Conversation } from '../conversation';
import { Markdown } from '../panel/markdown';
import type { Entry } from '../protocol';
import { useStore } from '../store';

export function ReplyEntries({ entries }: { entries: Pick<Entry, 'kind' | 'text'>[] }): ReactNode {
  return entries
    .filter(({ kind, text }) => text && kind !== 'tool' && kind !== 'card')
    .map(({ kind, text }, index) =>
      kind === 'text' || kind === 'setup' ? (
        <Markdown key={index} text={text} />
      ) : (
        <Notice key={index} tone={kind === 'error' ? 'bad' : kind === 'info' ? 'plain' : 'warning'}>
          {text}
        </Notice>
      )
    );
}

export function ProgressIndicator(props: {
  conversation: Conversation;
  stopKey?: string;
  onStop?: () => void;
}): ReactNode {
  const { conversation, stopKey, onStop } = props;
  useStore(conversation);
  return (
    <div className="jp-Agent-changeHead">
      <span className="jp-Agent-note" role="status">
        {conversation.activity?.activity || 'Working'}…
      </span>
      <button
        className="jp-Agent-link"
        title={stopKey}
        onClick={() => (onStop?.(), conversation.sendCommand({ type: 'stop' }))}
      >
        Stop
      </button>
    </div>
  );
}
