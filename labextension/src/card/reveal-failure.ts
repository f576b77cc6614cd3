import type { AgentModel } from '../agent-model';
import type { ReviewModel } from './review-model';

export function hasFailed(review: ReviewModel): boolean {
  return Boolean(review.card?.outcome.some(message => message.tone === 'bad'));
}

/**
 * Show the panel if a check or a cell fails before `decision` settles, unless `isDisplayedInline` returns true.
 * Nothing else would display the failure, or the follow-up turn that it starts.
 */
export async function revealFailure(
  agent: AgentModel,
  review: ReviewModel,
  decision: Promise<void>,
  isDisplayedInline = () => false
): Promise<void> {
  function showPanelOnFailure(): void {
    if (hasFailed(review)) {
      review.changed.disconnect(showPanelOnFailure);
      if (!isDisplayedInline()) {
        void agent.app.commands.execute('jupyter-agent:open', { focus: false });
      }
    }
  }
  review.changed.connect(showPanelOnFailure);
  await decision;
  review.changed.disconnect(showPanelOnFailure);
}
