import type { Cell } from '@jupyterlab/cells';
import type { INotebookTracker } from '@jupyterlab/notebook';
import type { Widget } from '@lumino/widgets';
import React, { type ReactNode } from 'react';

import type { AgentModel } from '../agent-model';
import { HunkList } from '../card/diff';
import { InlineDiffFrame } from '../card/inline-diff-frame';
import type { MountOutcome } from '../card/inline-outcome';
import type { ReviewModel } from '../card/review-model';
import { createAgentWidget } from '../components';
import type { ChangeView } from '../protocol';
import { useStore } from '../store';
import { attachCellWidget } from './cell-widgets';

const TITLES_BY_KIND: Partial<Record<ChangeView['kind'], string>> = {
  edit_cell: 'Proposed edit',
  insert_cell: 'Proposed new cell',
  delete_cell: 'Proposed deletion of this cell',
  move_cell: 'Proposed move of this cell'
};

/** Displays the diffs of each open proposal under the cells that they would change. */
export class InlineDiffManager {
  private widgetsByKey = new Map<string, { cell: Cell; widget: Widget }>();
  private timerId = 0;

  constructor(
    private readonly agent: AgentModel,
    notebooks: INotebookTracker
  ) {
    agent.conversationAdded.connect((_, conversation) =>
      conversation.stateChanged.connect(this.scheduleUpdate, this)
    );
    // Moving a cell recreates its widget.
    notebooks.widgetAdded.connect((_, panel) => {
      panel.context.model.cells.changed.connect(this.scheduleUpdate, this);
      this.scheduleUpdate();
    });
  }

  private scheduleUpdate(): void {
    this.timerId ||= window.setTimeout(() => this.updateWidgets());
  }

  private updateWidgets(): void {
    const previousWidgets = this.widgetsByKey;
    this.timerId = 0;
    this.widgetsByKey = new Map();
    for (const review of [...this.agent.conversations.values()].flatMap(
      conversation => conversation.openReviews
    )) {
      review.changed.connect(this.scheduleUpdate, this);
      const changes = review.card?.status === 'open' ? review.card.changes : [];
      for (const change of changes.filter(change => change.kind in TITLES_BY_KIND)) {
        for (const panel of this.agent.documents.findNotebooks(
          review.conversation.resolveServerPath(change.path)
        )) {
          const key = `${panel.id} ${review.id} ${change.kind} ${change.target}`;
          const cell = panel.content.widgets.find(
            candidate => change.cell_id === null || candidate.model.id === change.cell_id
          );
          if (cell && !this.widgetsByKey.has(key)) {
            const previousEntry = previousWidgets.get(key);
            this.widgetsByKey.set(
              key,
              previousEntry?.cell === cell
                ? previousEntry
                : { cell, widget: this.createWidget(review, change, cell) }
            );
          }
        }
      }
    }
    previousWidgets.forEach((entry, key) => this.widgetsByKey.get(key) === entry || entry.widget.dispose());
  }

  private createWidget(review: ReviewModel, change: ChangeView, cell: Cell): Widget {
    const placement = change.kind !== 'insert_cell' ? 'input' : change.cell_id === null ? 'above' : 'below';
    const mountView = (view: ReactNode, className = 'jp-Agent-outcomeHost') => {
      const widget = createAgentWidget(this.agent, view, className);
      attachCellWidget(cell, widget, placement);
      return Object.assign(widget, { focusEditor: () => cell.editor?.focus() });
    };
    return mountView(<InlineDiff {...{ review, change }} mountOutcome={mountView} />, 'jp-Agent-inline');
  }
}

function InlineDiff(props: {
  review: ReviewModel;
  change: ChangeView;
  mountOutcome: MountOutcome;
}): ReactNode {
  const { review, change, mountOutcome } = props;
  useStore(review);
  const currentChange =
    review.card!.changes.find(({ kind, target }) => kind === change.kind && target === change.target) ??
    change;
  return (
    <InlineDiffFrame {...{ review, mountOutcome }} title={TITLES_BY_KIND[change.kind]!} kind={change.kind}>
      {change.kind === 'move_cell' && <div className="jp-Agent-note">{change.note}</div>}
      <HunkList review={review} change={currentChange} />
    </InlineDiffFrame>
  );
}
