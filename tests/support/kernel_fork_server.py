"""Starts kernels by forking a process that has already imported ipykernel and the engine.

The imports take about 2 s, which is longer than most tests. Each kernel is still a new process, with its own
environment, working directory and session, and the server never runs a test's code.
"""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
from jupyter_client.provisioning import LocalProvisioner

SERVER_SOURCE = """\
import gc, json, os, runpy, signal, sys, threading

# ipykernel reads this when it is imported, and exits with that process.
os.environ["JPY_PARENT_PID"] = str(os.getpid())
gc.disable()
import ipykernel.kernelapp, ipykernel.debugger
from jupyter_agent.ipython.preload_steps import iterate_preload_steps
for step in iterate_preload_steps():
    step()
gc.freeze()
gc.enable()
assert threading.active_count() == 1, "An import started a thread, which a fork would lose."
assert "ipywidgets" not in sys.modules, "ipywidgets must be imported after the kernel has started."

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
reply_descriptor = int(sys.argv[1])
for line in sys.stdin:
    if os.fork():
        continue
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    os.write(reply_descriptor, b"%d\\n" % os.getpid())
    os.close(reply_descriptor)
    with open(os.devnull) as null_file:
        os.dup2(null_file.fileno(), 0)
    sys.argv[1:], environment, working_directory = json.loads(line)
    os.environ.clear()
    os.environ.update(environment, JPY_PARENT_PID=str(os.getppid()))
    os.chdir(working_directory)
    runpy.run_module("ipykernel_launcher", run_name="__main__", alter_sys=True)
    break
"""
KERNEL_COMMAND_PREFIX = [sys.executable, "-m", "ipykernel_launcher"]
# The interpreter reads these once, when it starts.
STARTUP_VARIABLE_PATTERN = re.compile(r"(?:PYTHON|LC_|LD_).*|LANG|HOME|TMPDIR|TZ")


def get_startup_variables(environment):
    return {name: value for name, value in environment.items() if STARTUP_VARIABLE_PATTERN.fullmatch(name)}


class ForkedProcess:
    """The part of `Popen` that a provisioner uses. The server reaps the process, so its exit code is unknown."""

    stdin = stdout = stderr = None

    def __init__(self, pid):
        self.pid, self._process = pid, psutil.Process(pid)

    def poll(self):
        return None if self._process.is_running() else 1

    def wait(self):
        self._process.wait()
        return 1

    def send_signal(self, signal_number):
        with suppress(psutil.NoSuchProcess):
            self._process.send_signal(signal_number)


class KernelForkServer:
    """The server process starts with the first kernel, in the environment that this object was created in."""

    def __init__(self):
        self._environment, self._process, self._lock = dict(os.environ), None, threading.Lock()

    def can_launch(self, command, environment):
        return command[: len(KERNEL_COMMAND_PREFIX)] == KERNEL_COMMAND_PREFIX and get_startup_variables(
            environment
        ) == get_startup_variables(self._environment)

    def fork_kernel(self, command, environment, working_directory):
        request = json.dumps([command[len(KERNEL_COMMAND_PREFIX) :], environment, str(working_directory)])
        with self._lock:
            if not self._process:
                self._start_server()
            print(request, file=self._process.stdin, flush=True)
            reply = self._reply_file.readline()
        assert reply, "The kernel fork server exited. Its traceback is in the captured stderr."
        return ForkedProcess(int(reply))

    def _start_server(self):
        read_descriptor, write_descriptor = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-c", SERVER_SOURCE, str(write_descriptor)],
            stdin=subprocess.PIPE,
            pass_fds=[write_descriptor],
            cwd=os.sep,
            env=self._environment,
            text=True,
        )
        os.close(write_descriptor)
        self._reply_file = os.fdopen(read_descriptor)

    def close(self):
        if self._process:
            self._process.communicate()
            self._reply_file.close()


class ForkProvisioner(LocalProvisioner):
    """Starts a new interpreter only for another kernel command, or for other startup variables."""

    def __init__(self, fork_server, manager):
        super().__init__(parent=manager, kernel_spec=manager.kernel_spec)
        self.fork_server = fork_server

    async def launch_kernel(self, cmd, **options):
        if not self.fork_server.can_launch(cmd, options["env"]):
            return await super().launch_kernel(cmd, **options)
        self.process = self.fork_server.fork_kernel(cmd, options["env"], options["cwd"])
        self.pid = self.pgid = self.process.pid
        return self.connection_info
