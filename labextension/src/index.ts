import type { JupyterFrontEndPlugin } from '@jupyterlab/application';

import { editorPlugin } from './editor/features/plugin';
import { sdkPlugin } from './editor/sdk/plugin';
import { panelPlugin } from './plugin';

export * from './tokens';

const plugins: JupyterFrontEndPlugin<unknown>[] = [sdkPlugin, panelPlugin, editorPlugin];

export default plugins;
