import { PathExt } from '@jupyterlab/coreutils';
import type { INotebookModel } from '@jupyterlab/notebook';
import { Signal } from '@lumino/signaling';

import { type ConversationClient, ReviewModel } from './card/review-model';
import { type Connection, ConnectionDroppedError } from './connection';
import { createIncrementalSnapshot } from './documents/snapshot';
import { PromptState } from './panel/prompt-state';
import type {
  Attachment,
  Command,
  ConversationState,
  ConversationUpdate,
  Progress,
  TurnPage,
  TurnView
} from './protocol';
import { getErrorMessage, Store } from './store';

// The number of turns that the server sends updates for. Earlier turns are fetched on demand.
const MAX_RETAINED_TURNS = 20;
const PREPARE_DELAY_MS = 100;
// The interval at which the server sends updates.
const BUSY_RENDER_DELAY_MS = 30;

/** A notebook, or the directory of a plain file. `name` is its server path. */
export interface ConversationTarget {
  name: string;
  notebook: boolean;
}

/** The client-side state of one conversation. The server's journal is the source of truth. */
export class Conversation extends Store implements ConversationClient {
  /** Unlike `changed`, this signal is not emitted while a reply streams. */
  readonly stateChanged = new Signal<this, void>(this);
  /** Emitted when the last holder that called `retain` has released the conversation. */
  readonly released = new Signal<this, void>(this);
  readonly promptState: PromptState;
  state: ConversationState | null = null;
  turns: TurnView[] = [];
  hasEarlierTurns = false;
  activity: Progress | null = null;
  errorMessage = '';
  notebookModel?: INotebookModel;

  private holderCount = 0;
  private pendingCommandCount = 0;
  private watchRequest: Promise<void> = Promise.resolve();
  private isWatching = false;
  private prepareTimerId?: ReturnType<typeof setTimeout>;
  private readonly reviews = new Map<string, ReviewModel>();
  private readonly openIdsSinceLastTurn = new Set<string>();

  constructor(
    private readonly connection: Connection,
    readonly key: number,
    public target: ConversationTarget
  ) {
    super();
    this.promptState = new PromptState(target.name);
  }

  get busy(): boolean {
    return this.pendingCommandCount > 0 || Boolean(this.state?.status.busy);
  }

  /** The open proposals of this conversation's target, oldest first. */
  get openReviews(): ReviewModel[] {
    const ownProposals = this.state?.pending.filter(
      proposal => proposal.notebook === this.state?.status.notebook
    );
    return ownProposals?.map(proposal => this.getReview(proposal.id)) ?? [];
  }

  /**
   * The proposals applied since the last turn, followed by the open proposals. An external proposal has no
   * turn in which to display its result.
   */
  get recentReviews(): ReviewModel[] {
    const appliedIds = [...this.openIdsSinceLastTurn].filter(proposalId =>
      this.state?.applied.includes(proposalId)
    );
    return [...appliedIds.map(proposalId => this.getReview(proposalId)), ...this.openReviews];
  }

  /** Keep the conversation open until the returned function is called. */
  retain(): () => void {
    this.holderCount++;
    return () => void (--this.holderCount || this.released.emit());
  }

  startWatching(): void {
    this.errorMessage = '';
    this.isWatching = false;
    const watchRequest = (this.watchRequest = this.connection.sendRequest('watch', {
      key: this.key,
      path: this.target.name,
      is_notebook: this.target.notebook
    }));
    watchRequest.then(
      () => (this.isWatching = watchRequest === this.watchRequest),
      error => this.connection.state === 'open' && this.showError(error)
    );
  }

  async sendRequest<Result = void>(method: string, params: object = {}): Promise<Result> {
    // Awaiting even a settled promise would delay a prompt until React had re-rendered the panel.
    if (!this.isWatching) {
      await this.watchRequest.catch(() => (this.startWatching(), this.watchRequest));
    }
    return this.connection.sendRequest<Result>(method, { key: this.key, ...params });
  }

  /** Reload the state that no event reports. Errors are ignored, since the next command reports them. */
  async refreshState(): Promise<void> {
    const state = await this.sendRequest<ConversationState>('get_state').catch(() => undefined);
    this.applyUpdate({ key: this.key, state, activity: this.activity ?? undefined });
  }

  /** Resolves when `command` and all the work that it started have finished. */
  async submitCommand(command: Command): Promise<void> {
    this.pendingCommandCount++;
    this.errorMessage = '';
    // Include the snapshot, since a separate request from the server would wait for the page to re-render.
    const snapshot =
      command.type === 'ask' && this.isWatching && this.notebookModel
        ? createIncrementalSnapshot(this.notebookModel)
        : null;
    const response = this.sendRequest('submit', { command, snapshot });
    if (command.type === 'ask') {
      // On a machine with few cores, painting the panel would delay the server's request to the model.
      setTimeout(() => this.emitChanged(false), BUSY_RENDER_DELAY_MS);
    } else {
      this.emitChanged(false);
    }
    try {
      await response;
    } finally {
      this.pendingCommandCount--;
      this.emitChanged(false);
    }
  }

  /**
   * Like `submitCommand`, but displays an error in the panel. Returns false if the server rejected `command`.
   */
  async sendCommand(command: Command): Promise<boolean> {
    try {
      await this.submitCommand(command);
    } catch (error) {
      if (!(error instanceof ConnectionDroppedError)) {
        this.showError(error);
        return false;
      }
    }
    return true;
  }

  /** Call while the user types, so that the server queries the kernel before Enter. */
  preparePrompt(): void {
    this.prepareTimerId ??= setTimeout(() => {
      this.prepareTimerId = undefined;
      this.sendRequest('prepare_prompt').catch(() => undefined);
    }, PREPARE_DELAY_MS);
  }

  sendPrompt(prompt: string, attachments: Attachment[] = []): Promise<boolean> {
    clearTimeout(this.prepareTimerId);
    this.prepareTimerId = undefined;
    return this.sendCommand({ type: 'ask', prompt, attachments });
  }

  showError(error: unknown): void {
    this.errorMessage = getErrorMessage(error);
    this.emitChanged();
  }

  getReview(proposalId: string): ReviewModel {
    if (!this.reviews.has(proposalId)) {
      this.reviews.set(proposalId, new ReviewModel(this, proposalId));
    }
    return this.reviews.get(proposalId)!;
  }

  invalidateCards(): void {
    this.reviews.forEach(review => review.invalidateCard());
  }

  async loadEarlierTurns(): Promise<void> {
    const firstTurn = this.turns[0];
    const page = await this.sendRequest<TurnPage>('get_turn_page', { before_turn_id: firstTurn.id });
    if (this.turns[0]?.id === firstTurn.id) {
      this.turns = [...page.turns, ...this.turns];
      this.hasEarlierTurns = page.has_earlier_turns;
      this.emitChanged(false);
    }
  }

  /** Convert the project-relative `projectPath` to a server path. */
  resolveServerPath(projectPath: string): string {
    if (projectPath === this.state?.status.notebook) {
      return this.target.name;
    }
    const directory = this.target.notebook ? PathExt.dirname(this.target.name) : this.target.name;
    return PathExt.join(directory, PathExt.relative(this.state?.directory ?? '', projectPath));
  }

  applyUpdate({ state, page, turns = [], staleCards = [], activity, error }: ConversationUpdate): void {
    // The buttons of an open card depend on the conversation state as well as on the card's own events.
    const staleIds = new Set([...staleCards, ...(state ? this.openReviews.map(review => review.id) : [])]);
    const previousLastTurnId = this.turns.at(-1)?.id;
    this.state = state ?? this.state;
    this.activity = activity ?? null;
    this.errorMessage = error ?? this.errorMessage;
    if (page) {
      ({ turns: this.turns, has_earlier_turns: this.hasEarlierTurns } = page);
    }
    const lastTurnIdBeforePatches = this.turns.at(-1)?.id;
    for (const turnPatch of turns) {
      const turnIndex = this.turns.findLastIndex(turn => turn.id === turnPatch.id);
      const cachedEntries = this.turns[turnIndex]?.entries;
      if (!cachedEntries && turnPatch.entries.some(entry => typeof entry === 'string')) {
        continue;
      }
      const entries = turnPatch.entries.map((entry, entryIndex) =>
        typeof entry !== 'string'
          ? entry
          : entry
            ? { ...cachedEntries[entryIndex], text: cachedEntries[entryIndex].text + entry }
            : cachedEntries[entryIndex]
      );
      this.turns = this.turns.toSpliced(cachedEntries ? turnIndex : this.turns.length, 1, {
        ...turnPatch,
        entries
      });
    }
    if (this.turns.at(-1)?.id !== previousLastTurnId) {
      this.openIdsSinceLastTurn.clear();
    }
    this.openReviews.forEach(review => this.openIdsSinceLastTurn.add(review.id));
    if (this.turns.length > MAX_RETAINED_TURNS && this.turns.at(-1)?.id !== lastTurnIdBeforePatches) {
      this.turns = this.turns.slice(-MAX_RETAINED_TURNS);
      this.hasEarlierTurns = true;
    }
    this.reviews.forEach(review => (page || staleIds.has(review.id)) && void review.loadCard());
    if (state) {
      this.stateChanged.emit();
    }
    this.emitChanged(false);
  }
}
