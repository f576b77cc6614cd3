import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { IEditorLanguageRegistry } from '@jupyterlab/codemirror';
import { IDocumentWidgetOpener } from '@jupyterlab/docmanager';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { INotebookTracker } from '@jupyterlab/notebook';

import { AgentModel, IAgent } from './agent-model';
import { addCommands } from './commands';
import { Connection } from './connection';
import { invalidateCardsOnChange } from './documents/card-invalidation';
import { OpenDocuments } from './documents/open-documents';
import { registerDocumentHandlers } from './documents/request-handlers';
import { applyDisplayUpdates } from './notebook/display-updates';
import { addFixButtons } from './notebook/fix-button';
import { InlineDiffManager } from './notebook/inline-diffs';
import { reportKernelCrashes } from './notebook/kernel-crash';
import { AgentPanel, PANEL_ID } from './panel/panel';
import { IEditorSDK } from './tokens';

export const panelPlugin: JupyterFrontEndPlugin<AgentModel> = {
  id: 'jupyter-agent:panel',
  description: 'The side panel, and live documents for it and for the magics.',
  autoStart: true,
  provides: IAgent,
  requires: [IDocumentWidgetOpener, INotebookTracker, IEditorSDK, IEditorLanguageRegistry],
  optional: [ILayoutRestorer, ICommandPalette, IDefaultFileBrowser],
  activate(
    app: JupyterFrontEnd,
    opener: IDocumentWidgetOpener,
    notebooks: INotebookTracker,
    sdk: IEditorSDK,
    languages: IEditorLanguageRegistry,
    restorer: ILayoutRestorer | null,
    palette: ICommandPalette | null,
    fileBrowser: IDefaultFileBrowser | null
  ): AgentModel {
    const connection = new Connection(app.serviceManager.serverSettings);
    const documents = new OpenDocuments(app, opener, connection);
    const agent = new AgentModel(
      app,
      connection,
      documents,
      sdk,
      languages,
      () => fileBrowser?.model.path ?? ''
    );
    const panel = new AgentPanel(agent);
    agent.isPanelVisible = () => panel.isVisible;
    app.shell.add(panel, 'right', { rank: 50 });
    restorer?.add(panel, PANEL_ID);

    registerDocumentHandlers(agent);
    invalidateCardsOnChange(agent, opener);
    addCommands(agent, panel, palette);
    new InlineDiffManager(agent, notebooks);
    notebooks.widgetAdded.connect((_, notebook) => {
      addFixButtons(notebook, agent);
      reportKernelCrashes(notebook);
      applyDisplayUpdates(notebook);
    });
    notebooks.activeCellChanged.connect(() => agent.refreshViews());
    fileBrowser?.model.pathChanged.connect(() => agent.refreshViews());
    return agent;
  }
};
