import type { JupyterFrontEnd } from '@jupyterlab/application';
import type { IEditorLanguageRegistry } from '@jupyterlab/codemirror';
import { PathExt } from '@jupyterlab/coreutils';
import { DocumentWidget } from '@jupyterlab/docregistry';
import { NotebookPanel } from '@jupyterlab/notebook';
import { Token } from '@lumino/coreutils';
import { Signal } from '@lumino/signaling';
import type { Widget } from '@lumino/widgets';
import { createContext, type ReactNode, useContext } from 'react';

import type { Connection } from './connection';
import { Conversation, type ConversationTarget } from './conversation';
import { getServerPath, type OpenDocuments } from './documents/open-documents';
import type { ConversationUpdate } from './protocol';
import { Store } from './store';
import type { IEditorSDK } from './tokens';

/** An internal token, for the plugins of this package. */
export const IAgent = new Token<AgentModel>('jupyter-agent:IAgent');

export const AgentContext = createContext<AgentModel | null>(null);

export function useAgent(): AgentModel {
  return useContext(AgentContext)!;
}

const MARKER_FLAG_PREFIX = 'jupyter-agent:markers:';

export type PanelView = 'chat' | 'history' | 'setup';

/** The conversations of this browser tab, and the state of the panel that displays them. */
export class AgentModel extends Store {
  readonly conversationAdded = new Signal<this, Conversation>(this);
  readonly conversations = new Map<number, Conversation>();
  /** The notebook or file whose conversation the panel displays. */
  currentDocument: DocumentWidget | null = null;
  view: PanelView = 'chat';
  /** True until the prompt input, which may not be rendered yet, has received the focus. */
  isFocusRequested = false;
  /** Content from another plugin, rendered above the conversation. */
  headerContent: ReactNode = null;
  /** Replaced by the plugin, since the panel is created after its model. */
  isPanelVisible = () => false;

  private lastKey = 0;
  private readonly conversationsByContext = new WeakMap<object, Conversation>();

  constructor(
    readonly app: JupyterFrontEnd,
    readonly connection: Connection,
    readonly documents: OpenDocuments,
    readonly sdk: IEditorSDK,
    readonly languages: IEditorLanguageRegistry,
    private readonly getBrowserDirectory: () => string
  ) {
    super();
    connection.registerHandler<ConversationUpdate>('update', update =>
      this.conversations.get(update.key)?.applyUpdate(update)
    );
    connection.opened.connect(() => this.conversations.forEach(conversation => conversation.startWatching()));
    app.shell.currentChanged?.connect(() => this.trackCurrentDocument());
    void app.restored.then(() => this.trackCurrentDocument());
  }

  /** Creates the conversation on first access. The first conversation makes the server load the engine. */
  get currentConversation(): Conversation {
    return this.getConversation(this.currentDocument);
  }

  getConversation(widget: Widget | null): Conversation {
    if (!(widget instanceof NotebookPanel)) {
      const serverPath = this.getTargetName(widget);
      const existingConversation = [...this.conversations.values()].find(
        conversation => !conversation.target.notebook && conversation.target.name === serverPath
      );
      return existingConversation ?? this.addConversation({ name: serverPath, notebook: false });
    }
    const { context } = widget;
    if (!this.conversationsByContext.has(context)) {
      const name = getServerPath(context);
      // A review tab retains the conversation of a closed notebook.
      const conversation =
        [...this.conversations.values()].find(
          ({ target, notebookModel }) => target.notebook && target.name === name && !notebookModel
        ) ?? this.addConversation({ name, notebook: true });
      const releaseConversation = conversation.retain();
      conversation.notebookModel = context.model;
      this.conversationsByContext.set(context, conversation);
      context.pathChanged.connect(() => {
        conversation.target = { name: getServerPath(context), notebook: true };
        conversation.startWatching();
        this.emitChanged();
      });
      context.sessionContext.kernelChanged.connect(() => context.isDisposed || conversation.refreshState());
      context.disposed.connect(() => {
        conversation.notebookModel = undefined;
        releaseConversation();
      });
    }
    return this.conversationsByContext.get(context)!;
  }

  showView(view: PanelView): void {
    this.view = view;
    this.emitChanged();
  }

  requestFocus(): void {
    this.isFocusRequested = this.view === 'chat';
    this.emitChanged();
  }

  /** Re-render the views, because the current directory, cell or selection may have changed. */
  refreshViews(): void {
    this.emitChanged(false);
  }

  private getTargetName(widget: Widget | null): string {
    if (!(widget instanceof DocumentWidget)) {
      return this.getBrowserDirectory();
    }
    const serverPath = getServerPath(widget.context);
    return widget instanceof NotebookPanel ? serverPath : PathExt.dirname(serverPath);
  }

  private addConversation(target: ConversationTarget): Conversation {
    const conversation = new Conversation(this.connection, ++this.lastKey, target);
    this.conversations.set(conversation.key, conversation);
    if (target.notebook) {
      conversation.released.connect(() => {
        this.conversations.delete(conversation.key);
        this.connection.sendNotification('unwatch', { key: conversation.key });
      });
    }
    conversation.stateChanged.connect(() => storeMarkerFlag(conversation));
    conversation.startWatching();
    this.conversationAdded.emit(conversation);
    return conversation;
  }

  /**
   * Widgets that are not documents, such as a terminal or the review widget, leave `currentDocument`
   * unchanged.
   */
  private trackCurrentDocument(): void {
    const widget = this.app.shell.currentWidget;
    if (widget instanceof DocumentWidget && widget !== this.currentDocument) {
      this.currentDocument?.disposed.disconnect(this.clearCurrentDocument, this);
      this.currentDocument = widget;
      widget.disposed.connect(this.clearCurrentDocument, this);
      if (sessionStorage.getItem(MARKER_FLAG_PREFIX + this.getTargetName(widget))) {
        this.getConversation(widget);
      }
      this.emitChanged();
    }
  }

  private clearCurrentDocument(): void {
    this.currentDocument = null;
    this.emitChanged();
  }
}

/**
 * Record whether `conversation` may have diffs or diagnostics to mark in editors. After a page reload, only such
 * a conversation is opened without the panel, so that startup does not otherwise load the engine.
 */
function storeMarkerFlag({ target, state, turns, openReviews }: Conversation): void {
  const hasMarkers = openReviews.length || turns.length || state?.applied.length;
  try {
    sessionStorage.setItem(MARKER_FLAG_PREFIX + target.name, hasMarkers ? 'true' : '');
  } catch {
    // The storage quota is exceeded. After a reload, the markers appear once the panel is shown.
  }
}
