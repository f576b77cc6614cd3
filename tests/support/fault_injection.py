"""A process that approves or undoes a proposal, with a fault injected at a given step.

`python -m tests.support.fault_injection NOTEBOOK approve|undo ID` reads lines of "kill N", "full N" or "race". It
forks for each line, to avoid repeating the imports, and prints the exit codes of the children.
"""

import errno
import gc
import os
import signal
import sys
import threading
import traceback
from itertools import chain

from pygments.lexers import find_lexer_class_for_filename
from pygments.lexers.python import PythonLexer

from jupyter_agent import Agent, AgentError
from jupyter_agent.journal import schema
from jupyter_agent.protocol import FrozenModel
from jupyter_agent.review import apply, file_transaction
from jupyter_agent.state_file import StateModel
from jupyter_agent.workspace.redaction.labels import find_labeled_literals
from jupyter_agent.workspace.redaction.secret_patterns import find_secret_patterns

EXIT_SUCCESS, EXIT_REJECTED, EXIT_CRASHED = 0, 3, 4
WRITE_FUNCTION_NAMES = {"_write_file", "write_files", "remove_empty_directories", "_commit_decision"}


def inject_fault(step_number, fault_kind):
    """Inject `fault_kind` at `step_number`. Each line of the write functions is a step, as is each half of a file
    write.
    """
    remaining_steps = [step_number]

    def count_step():
        remaining_steps[0] -= 1
        if remaining_steps[0] == 0:
            if fault_kind == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def trace_lines(frame, event, _):
        if (
            frame.f_code.co_filename not in (file_transaction.__file__, apply.__file__)
            or frame.f_code.co_name not in WRITE_FUNCTION_NAMES
        ):
            return None
        if event == "line" and fault_kind == "kill":
            count_step()
        return trace_lines

    def open_split_write_file(descriptor, mode, original_fdopen=os.fdopen):
        file = original_fdopen(descriptor, mode)
        return SplitWriteFile(file) if mode == "wb" else file

    class SplitWriteFile:
        def __init__(self, file):
            self.file, self.truncate, self.fileno = file, file.truncate, file.fileno

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

        def write(self, data):
            for data_half in (data[: len(data) // 2], data[len(data) // 2 :]):
                count_step()
                self.file.write(data_half)
                self.file.flush()

    os.fdopen = open_split_write_file
    threading.settrace(trace_lines)


def run_child(notebook, action, proposal_id, fault_kind, step_number):
    try:
        if fault_kind != "race":
            inject_fault(int(step_number), fault_kind)
        getattr(Agent(notebook), action)(proposal_id)
    except AgentError:
        return EXIT_REJECTED
    except Exception:
        traceback.print_exc()
        return EXIT_CRASHED
    return EXIT_SUCCESS


def build_validators(model_class):
    for subclass in model_class.__subclasses__():
        subclass.model_rebuild(raise_errors=False)
        build_validators(subclass)


def fill_caches():
    """Do once what each of hundreds of children would otherwise do on first use. This must not start a thread."""
    import nbformat  # noqa: F401

    build_validators(FrozenModel)
    build_validators(StateModel)
    schema.get_event_adapter()
    list(chain(find_labeled_literals(""), find_secret_patterns("")))
    PythonLexer()
    find_lexer_class_for_filename("new.txt")
    # A collection in a child would copy every page that holds an object.
    gc.freeze()


if __name__ == "__main__":
    fill_caches()
    for line in sys.stdin:
        fault_kind, _, step_number = line.strip().partition(" ")
        child_pids = [
            os.fork() or os._exit(run_child(*sys.argv[1:], fault_kind, step_number))
            for _ in range(8 if fault_kind == "race" else 1)
        ]
        print(*(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in child_pids), flush=True)
