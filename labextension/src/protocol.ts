// Generated from jupyter_agent/protocol/ by generate_protocol.py. Do not edit.

export interface Attachment {
  kind: "file" | "cell" | "output" | "variable" | "selection" | "image";
  name: string;
  content?: string;
}

export interface AskCommand {
  type: "ask";
  prompt: string;
  attachments?: Array<Attachment>;
  cell_id?: string | null;
}

export interface ControlCommand {
  type: "stop" | "continue" | "new";
}

export interface ResumeCommand {
  type: "resume";
  conversation: string;
}

export interface RewindCommand {
  type: "rewind";
  turn: string;
}

export interface DecisionCommand {
  type: "approve" | "approve_and_run" | "reject" | "try" | "undo" | "redo" | "reload" | "run" | "run_stale" | "check";
  proposal?: string | null;
  digest?: string | null;
  hunks?: Array<number> | null;
  reason?: string;
  save?: boolean;
  allow?: "conversation" | "project" | null;
  include_slow?: boolean;
  with_inputs?: boolean;
  unconfined?: boolean;
}

export interface ReviseCommand {
  type: "revise";
  proposal: string;
  digest: string;
  target: string;
  text: string;
}

export interface ConfigureCommand {
  type: "set";
  key: string;
  value: string;
}

export interface SelectCommand {
  type: "select";
  proposal: string;
  hunks: Array<number>;
}

export interface AllowReadCommand {
  type: "allow_read";
  directory: string;
}

export interface AdoptCommand {
  type: "adopt";
  candidate?: string | null;
}

export interface RevokeCommand {
  type: "revoke";
}

export interface KeepCellCommand {
  type: "keep";
  seq?: number | null;
  turn?: string;
  call_id?: string;
}

export interface VerifyCommand {
  type: "verify";
  notebook?: string | null;
}

export interface AssistRequest {
  kind: "complete" | "explain";
  path: string;
  language: string;
  prefix: string;
  suffix: string;
  above: Array<string>;
  below: Array<string>;
  kernel_state: string;
}

export interface CellRun {
  cell: string;
  status: "ok" | "error" | "not_tried" | "interrupted";
  outputs: Array<Record<string, unknown>>;
}

export interface ConversationView {
  id: string;
  title: string;
  time: string;
  current: boolean;
}

export interface Diagnostic {
  path: string;
  line: number;
  source: string;
  kind: "error" | "warning";
  message: string;
}

export interface DiagnosticReport {
  check: number;
  diagnostics: Array<Diagnostic>;
}

export interface Span {
  text: string;
  syntax: "" | "keyword" | "string" | "number" | "comment" | "operator" | "builtin" | "def" | "invisible";
  changed: boolean;
}

export interface DiffLine {
  sign: " " | "-" | "+";
  old: number | null;
  new: number | null;
  spans: Array<Span>;
}

export interface HunkView {
  number: number;
  lines: Array<DiffLine>;
  chosen: boolean;
}

export interface ChangeView {
  target: string;
  kind: "edit" | "create" | "delete" | "edit_cell" | "insert_cell" | "delete_cell" | "move_cell";
  path: string;
  title: string;
  note: string;
  added: number;
  removed: number;
  hunks: Array<HunkView>;
  cell_id: string | null;
  to_copy: string | null;
  paired_paths: Array<string>;
}

export interface Button {
  label: string;
  command: DecisionCommand | ConfigureCommand | AllowReadCommand | AdoptCommand | RevokeCommand | KeepCellCommand;
  hint: string;
  primary: boolean;
}

export interface OutputView {
  kind: "text" | "stderr" | "error" | "markdown" | "table" | "image";
  text: string;
  rows: Array<Array<string>>;
  header_row_count: number;
}

export interface StatusMessage {
  tone: "plain" | "good" | "bad" | "warning";
  text: string;
  detail: string;
  shows_detail: boolean;
  outputs: Array<OutputView>;
  previous_outputs: Array<OutputView> | null;
}

export interface Entry {
  kind: "text" | "tool" | "prompt" | "info" | "warning" | "error" | "setup" | "card" | "result";
  text: string;
  summary: string;
  detail: string;
  state: "running" | "ok" | "failed";
  buttons: Array<Button>;
  code: Array<Array<Span>>;
  outputs: Array<OutputView>;
  notes: Array<string>;
  is_expanded: boolean;
  messages: Array<StatusMessage>;
}

export interface ActionView {
  number: number;
  tool: string;
  arguments: Record<string, unknown>;
  title: string;
  detail: string;
  unconfined: boolean;
  definition: string;
  code: Array<Array<Span>> | null;
  result: Entry | null;
}

export interface Card {
  id: string;
  digest: string;
  turn: string;
  status: "open" | "applied" | "rejected" | "replaced" | "undone";
  headline: string;
  task: string;
  model: string;
  user: string;
  time: string;
  changes: Array<ChangeView>;
  actions: Array<ActionView>;
  warnings: Array<string>;
  outcome: Array<StatusMessage>;
  consequence: string;
  trial: Array<StatusMessage>;
  tried_hunks: Array<number>;
  buttons: Array<Button>;
  footnote: string;
  deselected: Array<number>;
}

export interface CellEdit {
  kind: "set_source" | "insert" | "delete" | "move";
  index: number;
  source: string;
  cell: Record<string, unknown>;
  to_index: number;
}

export interface EditCellsParams {
  name: string;
  expected: Array<[string, string]>;
  edits: Array<CellEdit>;
}

export interface DocumentParams {
  name: string;
}

export interface SnapshotParams {
  name: string;
  cached_revisions: Array<number>;
  cell_ids: Array<string> | null;
}

export interface EditUnsavedParams {
  name: string;
  expected: string;
  text: string;
}

export interface RunCellsParams {
  name: string;
  ids: Array<string>;
}

export interface IsRunAllParams {
  name: string;
  id: string;
}

export interface CatchUpParams {
  names: Array<string>;
}

export interface PendingProposal {
  id: string;
  task: string;
  notebook: string | null;
}

export interface Question {
  text: string;
  buttons: Array<Button>;
}

export interface ExecutionGrant {
  text: string;
  revoke_button: Button | null;
}

export interface Status {
  project: string;
  notebook: string | null;
  origin: "live" | "saved" | "history" | null;
  conversation: string;
  model: string | null;
  endpoint: string | null;
  sandbox: string;
  sandbox_gaps: Array<string>;
  interpreter: string;
  journal: string;
  busy: boolean;
  warnings: Array<string>;
  journal_size: number;
  question: Question | null;
  execution_grant: ExecutionGrant | null;
  queued_prompts: Array<string>;
}

export interface ConversationState {
  status: Status;
  directory: string;
  local: boolean;
  pending: Array<PendingProposal>;
  applied: Array<string>;
}

export interface TurnView {
  id: string;
  prompt: string;
  automatic: boolean;
  entries: Array<Entry>;
  footer: string;
  end: "done" | "stopped" | "limit" | "error" | null;
  plan_prompt: string;
}

export interface TurnPage {
  turns: Array<TurnView>;
  has_earlier_turns: boolean;
}

export interface TurnPatch {
  id: string;
  prompt: string;
  automatic: boolean;
  entries: Array<string | Entry>;
  footer: string;
  end: "done" | "stopped" | "limit" | "error" | null;
  plan_prompt: string;
}

export interface Progress {
  type: "progress";
  turn: string;
  proposal: string | null;
  text: string;
  activity: string;
  restart: boolean;
}

export interface ConversationUpdate {
  state?: ConversationState;
  page?: TurnPage;
  turns?: Array<TurnPatch>;
  staleCards?: Array<string>;
  activity?: Progress;
  error?: string;
  key: number;
}

export interface CardReply {
  id: string;
  digest: string;
  turn: string;
  status: "open" | "applied" | "rejected" | "replaced" | "undone";
  headline: string;
  task: string;
  model: string;
  user: string;
  time: string;
  changes: Array<ChangeView>;
  actions: Array<ActionView>;
  warnings: Array<string>;
  outcome: Array<StatusMessage>;
  consequence: string;
  trial: Array<StatusMessage>;
  tried_hunks: Array<number>;
  buttons: Array<Button>;
  footnote: string;
  deselected: Array<number>;
  diffs: string;
  successor: string | null;
  conversation: string;
}

export interface AssistReply {
  text: string;
  replaced_length: number;
}

export interface WorkflowSuggestion {
  name: string;
  detail: string;
}

export interface PresetView {
  name: string;
  base_url: string;
  needs_key: boolean;
  key_variable: string;
}

export interface ChatGptStatus {
  restriction: string;
  is_registered: boolean;
  is_signed_in: boolean;
  is_selected: boolean;
  email: string;
  model: string;
  usage_url: string;
}

export interface SignInReply {
  is_first_sign_in: boolean;
}

export interface InstalledAgentView {
  name: string;
  title: string;
  consent_text: string;
}

export interface SetupOptions {
  chatgpt: ChatGptStatus;
  agents: Array<InstalledAgentView>;
  presets: Array<PresetView>;
  base_url: string;
  model: string;
  locked: Array<string>;
  download: string;
}

export interface SetupForm {
  base_url: string;
  model: string;
  api_key: string;
}

export interface HealthCheckView {
  name: string;
  ok: boolean;
  text: string;
}

export interface SetupTestReply {
  findings: Array<HealthCheckView>;
  models: Array<string>;
}

export type Command = AskCommand | ControlCommand | ResumeCommand | RewindCommand | DecisionCommand | ReviseCommand | ConfigureCommand | SelectCommand | AllowReadCommand | AdoptCommand | RevokeCommand | KeepCellCommand | VerifyCommand;

export const WORKFLOW_SUGGESTIONS: Array<WorkflowSuggestion> = [
  {
    "name": "/explore",
    "detail": "a data frame or a data file"
  },
  {
    "name": "/plan",
    "detail": "the steps to a goal, before any change"
  },
  {
    "name": "/fix",
    "detail": "the last error or the failing tests"
  },
  {
    "name": "/explain",
    "detail": "a cell, a file or the notebook"
  },
  {
    "name": "/edit",
    "detail": "a cell or a file, in one step"
  },
  {
    "name": "/tests",
    "detail": "for a function or a file"
  },
  {
    "name": "/refactor",
    "detail": "towards a goal that you name"
  },
  {
    "name": "/reproduce",
    "detail": "the notebook from top to bottom"
  }
];
