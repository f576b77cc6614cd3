/**
 * A snapshot is nbformat JSON in which each cell is [revision, cell], or [revision] if the server has cached
 * it. Beyond MAX_SNAPSHOT_CHARACTERS, a cell has `omitted_output_types` in place of its outputs, and the server
 * requests those that it needs.
 */

import type { YCodeCell } from '@jupyter/ydoc';
import type { ICellModel } from '@jupyterlab/cells';
import type { INotebookModel, NotebookPanel } from '@jupyterlab/notebook';

import { EncodedJson } from '../connection';
import type { SnapshotParams } from '../protocol';
import { getCellDurations } from './durations';

const TIME_SLICE_MS = 15;
const MAX_INCREMENTAL_CELLS = 10;
const MAX_SNAPSHOT_CHARACTERS = 1_000_000;

const cellRevisions = new WeakMap<object, number>();
const lastSentRevisions = new WeakMap<INotebookModel, Set<number>>();
let lastRevision = 0;

/** Serializes in time slices, so that a notebook with many plots does not block the main thread. */
export async function createSnapshot(
  panel: NotebookPanel,
  { cached_revisions: cachedRevisions, cell_ids: cellIds }: SnapshotParams
): Promise<EncodedJson> {
  await panel.context.ready;
  const { model } = panel.context;
  const [serverRevisions, sentRevisions] = [new Set(cachedRevisions), new Set<number>()];
  const requestedIds = cellIds && new Set(cellIds);
  const cells = [...model.cells].filter(cell => !requestedIds || requestedIds.has(cell.id));
  // A request names a cell by its id, which a file that was merged or edited by hand can repeat.
  const canOmitOutputs = !requestedIds && new Set(cells.map(cell => cell.id)).size === cells.length;
  const encodedCells: string[] = [];
  let characterCount = 0;
  let sliceStartTime = performance.now();
  // The last cells come first, since a prompt's outline starts from them.
  for (const cell of cells.reverse()) {
    if (!cell.isDisposed) {
      sentRevisions.add(getCellRevision(cell));
      // The panel attaches the active cell to a prompt.
      const isActive = cell === panel.content.activeCell?.model;
      const omitsOutputs = canOmitOutputs && !isActive && characterCount > MAX_SNAPSHOT_CHARACTERS;
      encodedCells.push(JSON.stringify(createCellEntry(cell, serverRevisions, omitsOutputs)));
      characterCount += encodedCells[encodedCells.length - 1].length;
    }
    // Do not yield in a hidden tab: its timers are throttled to one per second, and blocking is harmless.
    if (performance.now() - sliceStartTime > TIME_SLICE_MS && !document.hidden) {
      await new Promise(resolve => setTimeout(resolve));
      sliceStartTime = performance.now();
    }
  }
  if (!requestedIds) {
    lastSentRevisions.set(model, sentRevisions);
  }
  return new EncodedJson(
    `${JSON.stringify(getNotebookHeader(model)).slice(0, -1)},"cells":[${encodedCells.reverse().join()}]}`
  );
}

/**
 * A snapshot to send with a prompt, if few cells changed. A server that lacks a revision requests a full one.
 */
export function createIncrementalSnapshot(model: INotebookModel): object | undefined {
  const [cells, serverRevisions] = [[...model.cells], lastSentRevisions.get(model)];
  if (
    serverRevisions &&
    cells.filter(cell => !serverRevisions.has(getCellRevision(cell))).length <= MAX_INCREMENTAL_CELLS
  ) {
    lastSentRevisions.set(model, new Set(cells.map(getCellRevision)));
    return { ...getNotebookHeader(model), cells: cells.map(cell => createCellEntry(cell, serverRevisions)) };
  }
}

function getNotebookHeader({ cells, metadata, nbformat, nbformatMinor }: INotebookModel): object {
  return { metadata, nbformat, nbformat_minor: nbformatMinor, durations: getCellDurations(cells) };
}

function createCellEntry(cell: ICellModel, serverRevisions: Set<number>, omitsOutputs = false): unknown[] {
  const revision = getCellRevision(cell);
  if (serverRevisions.has(revision)) {
    return [revision];
  }
  const sharedCell = cell.sharedModel as YCodeCell;
  if (!omitsOutputs || cell.type !== 'code' || !sharedCell.youtputs.length) {
    return [revision, { ...cell.toJSON(), id: cell.id }];
  }
  // `toJSON` would copy the outputs.
  return [
    revision,
    {
      id: cell.id,
      cell_type: cell.type,
      source: sharedCell.getSource(),
      metadata: sharedCell.getMetadata(),
      execution_count: sharedCell.execution_count,
      omitted_output_types: sharedCell.youtputs.map(getOutputType)
    }
  ];
}

/** Depending on its version, the shared model stores an output as a Yjs map or as plain JSON. */
function getOutputType(output: { get?(key: string): unknown; output_type?: unknown }): unknown {
  return typeof output.get === 'function' ? output.get('output_type') : output.output_type;
}

/** A revision number that is unique across all cells of this page and all their states. */
function getCellRevision(cell: ICellModel): number {
  // `toJSON` reads only this map. The cell's signals are insufficient, since some outputs do not emit them.
  const { ymodel } = cell.sharedModel as YCodeCell;
  if (!cellRevisions.has(ymodel)) {
    const incrementRevision = () => void cellRevisions.set(ymodel, ++lastRevision);
    ymodel.observeDeep(incrementRevision);
    incrementRevision();
  }
  return cellRevisions.get(ymodel)!;
}
