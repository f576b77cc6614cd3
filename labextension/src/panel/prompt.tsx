import React, { type ReactNode, useLayoutEffect, useRef, useState } from 'react';

import { useAgent } from '../agent-model';
import type { Conversation } from '../conversation';
import { useStore } from '../store';
import { type Suggestion, useSuggestions, getTriggerWord } from './autocomplete';
import { createContextChip, createImageChip } from './chips';
import { type Chip, isSameChip } from './prompt-state';

export function PromptInput({ conversation }: { conversation: Conversation }): ReactNode {
  const agent = useAgent();
  const { promptState, busy } = conversation;
  useStore(promptState);
  const textareaRef = useRef<HTMLTextAreaElement>(null);
  const [triggerWord, setTriggerWord] = useState('');
  const [selectedIndex, setSelectedIndex] = useState(0);
  const [dismissedChip, setDismissedChip] = useState<Chip | null>(null);
  const suggestions = useSuggestions(conversation, triggerWord);

  // /fix finds the failing cell itself, and after a run the active cell is the one below it.
  const contextChip =
    promptState.chips.length || promptState.text.startsWith('/fix') ? null : createContextChip(agent);
  const chips = contextChip && !isSameChip(contextChip, dismissedChip) ? [contextChip] : promptState.chips;

  useLayoutEffect(() => {
    if (agent.isFocusRequested) {
      agent.isFocusRequested = false;
      textareaRef.current?.focus();
    }
  });

  async function sendPrompt(): Promise<void> {
    const { text, chips: attachedChips } = promptState;
    if (!text.trim()) {
      return;
    }
    textareaRef.current?.focus();
    const acceptedPromise = conversation.sendPrompt(
      text,
      chips.map(chip => chip.attachment)
    );
    promptState.setContent('', []);
    setTriggerWord('');
    if (!(await acceptedPromise)) {
      promptState.setContent([text, promptState.text].filter(Boolean).join('\n'), [
        ...attachedChips,
        ...promptState.chips
      ]);
    }
  }

  function acceptSuggestion({ name }: Suggestion): void {
    const textarea = textareaRef.current!;
    textarea.setRangeText(
      `${name} `,
      textarea.selectionStart - triggerWord.length,
      textarea.selectionStart,
      'end'
    );
    promptState.setContent(textarea.value);
    setTriggerWord('');
  }

  function onKeyDown(event: React.KeyboardEvent): void {
    const { key, shiftKey } = event;
    const suggestion = suggestions[Math.min(selectedIndex, suggestions.length - 1)];
    if (event.nativeEvent.isComposing || shiftKey) {
      return;
    } else if (suggestion && (key === 'ArrowDown' || key === 'ArrowUp')) {
      setSelectedIndex(
        (selectedIndex + (key === 'ArrowDown' ? 1 : suggestions.length - 1)) % suggestions.length
      );
    } else if (suggestion && (key === 'Tab' || (key === 'Enter' && suggestion.name !== triggerWord))) {
      acceptSuggestion(suggestion);
    } else if (key === 'Escape' && suggestion) {
      setTriggerWord('');
    } else if (key === 'Escape' && busy) {
      void conversation.sendCommand({ type: 'stop' });
    } else if (key === 'Enter') {
      void sendPrompt();
    } else if (key === 'ArrowUp' && !promptState.text) {
      promptState.setContent(conversation.turns.findLast(turn => !turn.automatic)?.prompt ?? '');
    } else {
      return;
    }
    event.preventDefault();
  }

  function attachImages(event: React.SyntheticEvent, dataTransfer: DataTransfer): void {
    // A range copied from a spreadsheet includes an image as well as text. The text takes priority.
    const files = dataTransfer.getData('text/plain') ? [] : [...dataTransfer.files];
    for (const file of files) {
      event.preventDefault();
      createImageChip(file).then(
        chip => promptState.attachChip(chip),
        error => conversation.showError(error)
      );
    }
  }

  function removeChip(chip: Chip): void {
    setDismissedChip(createContextChip(agent));
    promptState.setContent(
      promptState.text,
      promptState.chips.filter(otherChip => otherChip !== chip)
    );
    textareaRef.current?.focus();
  }

  return (
    <div className="jp-Agent-prompt">
      {suggestions.length > 0 && (
        <ul id="jupyter-agent-suggestions" role="listbox" onMouseDown={event => event.preventDefault()}>
          {suggestions.map((suggestion, index) => (
            <li
              key={suggestion.name}
              id={`jupyter-agent-suggestion-${index}`}
              role="option"
              aria-selected={index === selectedIndex}
              onClick={() => acceptSuggestion(suggestion)}
            >
              <code>{suggestion.name}</code> <span className="jp-Agent-note">{suggestion.detail}</span>
            </li>
          ))}
        </ul>
      )}
      <div className="jp-Agent-chips">
        {chips.map((chip, index) => (
          <span key={index} className="jp-Agent-chip" title={chip.label}>
            {chip.attachment.kind === 'image' && <img src={chip.attachment.content} alt="" />}
            <span>{chip.label}</span>
            <button aria-label={`Remove ${chip.label}`} onClick={() => removeChip(chip)}>
              ×
            </button>
          </span>
        ))}
      </div>
      <textarea
        ref={textareaRef}
        aria-label="Prompt"
        aria-controls="jupyter-agent-suggestions"
        aria-activedescendant={suggestions.length ? `jupyter-agent-suggestion-${selectedIndex}` : undefined}
        placeholder="Ask a question, or describe a change"
        rows={Math.min(10, Math.max(2, promptState.text.split('\n', 10).length))}
        value={promptState.text}
        onChange={({ target }) => {
          promptState.setContent(target.value);
          conversation.preparePrompt();
          setTriggerWord(getTriggerWord(target.value, target.selectionStart));
          setSelectedIndex(0);
        }}
        onSelect={({ currentTarget: textarea }) =>
          triggerWord && setTriggerWord(getTriggerWord(textarea.value, textarea.selectionStart))
        }
        onFocus={() => {
          agent.refreshViews();
          conversation.sendRequest('warm_up').catch(() => undefined);
        }}
        onBlur={() => setTriggerWord('')}
        onKeyDown={onKeyDown}
        onPaste={event => attachImages(event, event.clipboardData)}
        onDrop={event => attachImages(event, event.dataTransfer)}
      />
      <div className="jp-Agent-promptBar">
        <span className="jp-Agent-note">@ attaches · / workflows</span>
        {busy && promptState.text.trim() && (
          <button
            className="jp-Agent-button"
            data-primary
            title="The model receives it with its next request"
            onClick={sendPrompt}
          >
            Queue
          </button>
        )}
        {busy ? (
          <button
            key="stop"
            className="jp-Agent-button"
            onClick={event => {
              // The second click of a double click on Send must not stop the turn.
              if (event.detail < 2) {
                textareaRef.current?.focus();
                void conversation.sendCommand({ type: 'stop' });
              }
            }}
          >
            Stop
          </button>
        ) : (
          <button
            className="jp-Agent-button"
            data-primary
            disabled={!promptState.text.trim()}
            onClick={sendPrompt}
          >
            Send
          </button>
        )}
      </div>
    </div>
  );
}
