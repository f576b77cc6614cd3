"""`jupyter agent`. Each subcommand imports its dependencies lazily, so that `--help` is fast."""

import argparse
import gc
import io
import os
import sys
from typing import Any

from jupyter_agent.cli.openai_types import defer_openai_types
from jupyter_agent.frontend.subcommand_table import Invocation, Parameter, Subcommand, Syntax, get_subcommands

EXIT_CODES_HELP = """\
exit codes:
  0  done                          3  a check, cell or call failed    130  interrupted
  1  error, or the turn failed     4  the turn reached its limit
  2  invalid usage                 5  incomplete: the sandbox hid an input, or not everything could run"""
CLI_SUBCOMMANDS = get_subcommands(Syntax.CLI)
BROKEN_PIPE_EXIT_CODE = 141
GC_ALLOCATION_THRESHOLD = 500_000


def build_parser(first_argument: str = "") -> argparse.ArgumentParser:
    """If `first_argument` names a subcommand, the parser has only that one, which is faster to build."""
    parser = argparse.ArgumentParser(
        "jupyter agent",
        description="An agent that proposes changes. You decide.",
        epilog=EXIT_CODES_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(json=False, notebook=None)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in [first_argument] if first_argument in CLI_SUBCOMMANDS else CLI_SUBCOMMANDS:
        subcommand = CLI_SUBCOMMANDS[name]
        subparser = subparsers.add_parser(name, help=subcommand.help, description=subcommand.help)
        _add_scope_options(subparser, subcommand)
        for parameter in subcommand.list_parameters(Syntax.CLI):
            subparser.add_argument(parameter.name, help=parameter.help, **_build_argparse_options(parameter))
    return parser


def _add_scope_options(parser: argparse.ArgumentParser, subcommand: Subcommand) -> None:
    if not subcommand.scope:
        return
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--project", metavar="DIRECTORY", help="a directory in the project (default: the current one)"
    )
    if subcommand.scope == "notebook":
        group.add_argument("--notebook", metavar="FILE", help="the notebook that the command applies to")


def _build_argparse_options(parameter: Parameter) -> dict[str, Any]:
    if parameter.kind == "flag":
        return {"action": "store_true"}
    is_required = Syntax.CLI in parameter.required_in
    options = {
        "metavar": parameter.metavar,
        "type": int if parameter.kind == "integers" else parameter.convert,
    }
    if parameter.is_option:
        return options | {"required": is_required}
    if parameter.kind in ("text", "integers", "paths"):
        return options | {"nargs": "+" if is_required else "*"}
    return options | {"nargs": None if is_required else "?"}


def build_invocation(arguments: argparse.Namespace) -> Invocation:
    subcommand, argument_values = CLI_SUBCOMMANDS[arguments.command], dict(vars(arguments))
    for parameter in subcommand.list_parameters(Syntax.CLI):
        if parameter.kind == "text" and not parameter.is_option:
            argument_values[parameter.key] = " ".join(argument_values[parameter.key])
    return Invocation(subcommand, argument_values)


def main(argv: list[str] | None = None) -> int:
    first_argument = next(iter(sys.argv[1:] if argv is None else argv), "")
    arguments, extra_arguments = build_parser(first_argument).parse_known_args(argv)
    if extra_arguments and arguments.command != "tour":
        build_parser().error(f"unrecognized arguments: {' '.join(extra_arguments)}")
    if arguments.command == "log" and arguments.export and arguments.notebook:
        build_parser().error("--export covers the whole project. For one notebook, use --json.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A narrower encoding would fail on the card's symbols, after the change had been applied.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if argv is None:
        _configure_process()
    from jupyter_agent.cli import commands
    from jupyter_agent.protocol import AgentError
    from jupyter_agent.tools.registry import registered_tools

    gc.freeze()
    try:
        exit_code = _dispatch_command(arguments, extra_arguments)
        sys.stdout.flush()
        return exit_code
    except AgentError as error:
        return commands.report_error(error, arguments.json)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # For example after `| head`. Python would otherwise report the error again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE_EXIT_CODE
    finally:
        # The collection at exit takes a fifth of a command's time. Only an installed tool may rely on a finalizer.
        if argv is None and not registered_tools:
            gc.freeze()


def _configure_process() -> None:
    """Tune the interpreter for one command. A program that calls `main` with its own arguments is left unchanged."""
    defer_openai_types()
    # Most of a command's objects belong to modules, which live until the process exits.
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)


def _dispatch_command(arguments: argparse.Namespace, extra_arguments: list[str]) -> int:
    if arguments.command == "doctor":
        from jupyter_agent.cli import doctor

        return doctor.run_doctor(arguments)
    if arguments.command in ("tour", "demo"):
        from jupyter_agent.cli import demo

        return (
            demo.run_tour(extra_arguments)
            if arguments.command == "tour"
            else demo.run_terminal_demo(arguments.yes)
        )
    if arguments.command in ("login", "logout"):
        from jupyter_agent.cli import login

        return login.run_login_command(arguments)
    if arguments.command == "verify":
        from jupyter_agent.cli import verify

        return verify.verify_notebooks(arguments.notebooks, arguments.project or ".", arguments.json)
    if arguments.command == "mcp":
        from jupyter_agent.cli import mcp_server

        return mcp_server.run_mcp_server(arguments)
    from jupyter_agent.cli import commands

    return commands.run_session_command(build_invocation(arguments))
