"""Runs, or checks, each action of each command that a config lists."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from importlib import import_module
from pathlib import Path

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.builders import find_builder
from cntklite.config.command_line import Config, parse_command_line
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, UnsupportedError, quoted, suggestion
from cntklite.system.files import atomic_write
from cntklite.system.interruption import Interrupted
from cntklite.system.log import Log, failure_line
from cntklite.system.ranks import Ranks, launched_count
from cntklite.training.options import is_parallel
from cntklite.training.reports.training_log import log_network

# Each is imported when a config names it, so that the command starts sooner.
_ACTIONS = {
    **dict.fromkeys(["train", "trainRNN"], "train:Train"),
    "adapt": "adapt:Adapt",
    **dict.fromkeys(["test", "eval"], "test:Test"),
    "write": "write:Write",
    "createLabelMap": "create_label_map:CreateLabelMap",
    **dict.fromkeys(["dumpNodes", "dumpNode", "dumpnode"], "dump_nodes:DumpNodes"),
    "edit": "edit.action:Edit",
    "plot": "plot:Plot",
    "cv": "cross_validate:CrossValidate",
    "bnstat": "bnstat:BatchNormalizationStatistics",
}
_UNSUPPORTED_ACTIONS = ("convertdbn", "devtest", "exportdbn", "SVD", "writeWordAndClass")


def run_commands(arguments: Sequence[str]) -> list[CommandResult]:
    with _job(arguments) as job:
        root, log = job.root, job.log
        log.timestamping = root.boolean("timestamping", False)
        _redirect_log(root, log, job.ranks.rank)
        done_file = root.path("doneFile") if root.text("doneFile", "") else None
        # A misspelt command or action should not wait until the training before it has ended.
        for config, name in _steps(root):
            _action_class(config, name)
        root.usage.forget_sections()

        results = []
        for config, name in _steps(root):
            log.line()
            for text in ("#" * 78, f"# {f'{config.name} command ({name} action)':74} #", "#" * 78):
                log.line(text)
            results.append(CommandResult(config.name, name))
            action = _action_class(config, name)
            if action.uses_all_ranks or job.ranks.is_main:
                action(config, job).run(results[-1])
            job.ranks.each(0)  # the next action may read what this one wrote
        if done_file and job.ranks.is_main:
            with atomic_write(done_file) as file:
                file.write(f"Successfully finished at {time.strftime('%Y/%m/%d %H:%M:%S')}\n".encode())
        log.line()
        log.line("__COMPLETED__" if log.timestamping else "COMPLETED.")
        return results


def check_commands(arguments: Sequence[str], *, strict: bool) -> None:
    with _job(arguments, only_checks=True) as job:
        root = job.root
        root.ignore("timestamping", "stderr", "appendLogFile", "doneFile", "parallelTrain")
        if root.has("command") or root.has("train") or not find_builder(root):
            for config, name in _steps(root):
                if _is_placeholder(config, name):
                    job.log.warn(f"the command '{config.name}' has no reader, so it cannot run.", config.location)
                    _check_builder(config, job)
                    continue
                action = None
                with job.tolerating():
                    action = _action_class(config, name)(config, job)
                if action:
                    action.check()
                job.report_unread()
        else:
            _check_builder(root, job)
        if strict and job.log.warning_count:
            raise CntkError(f"--strict allows no warnings, and there were {job.log.warning_count}.")
        job.log.line("COMPLETED.")


def _is_placeholder(config: Section, name: str) -> bool:
    """Configs that only give the Eval library a network have a command with nothing but its action."""
    is_bare = [key.lower() for key in config.own_keys()] == ["action"] and not config.has("reader")
    return is_bare and name in ("test", "eval", "write") and bool(find_builder(config))


def _check_builder(config: Section, job: Job) -> None:
    network = job.build(config)
    log_network(job.log, network, next(iter(network.groups["criteria"]), None), config.integer("traceLevel", 0))


@contextmanager
def _job(arguments: Sequence[str], *, only_checks: bool = False) -> Iterator[Job]:
    """Afterwards the log is closed, and the working directory is what it was."""
    log, job, last_words = Log(), None, ""
    try:
        with chdir(os.curdir), _parsed(arguments, log, 1 if only_checks else launched_count()) as (config, ranks):
            job = Job(config, log, only_checks=only_checks, ranks=ranks)
            # Results are always deterministic, and the others only tune CNTK's memory use or output.
            job.root.ignore("forceDeterministicAlgorithms", "optimizeGradientAccumulation", "progressTracing")
            yield job
    except CntkError as error:
        last_words = failure_line(error)
        if job and not isinstance(error, UnsupportedError):
            job.report_unread(misspelt_only=True)  # often the cause
        raise
    except Interrupted as stop:
        last_words = str(stop)
        raise
    finally:
        log.close(last_words)


@contextmanager
def _parsed(arguments: Sequence[str], log: Log, launched: int) -> Iterator[tuple[Config, Ranks]]:
    """The config, and the ranks that share the job. None of them is left waiting for one that has failed."""
    ranks, joins = None, launched > 1
    try:
        config = parse_command_line(arguments, log)
        joins = is_parallel(config.root, joins) and launched > 1
        ranks = Ranks()  # if joining fails, there is nobody to tell
        ranks = _joined(launched) if joins else ranks
        log.uses_stderr = ranks.is_main
        yield config, ranks
    except BaseException as error:
        ranks = ranks or (_joined(launched) if joins else Ranks())
        if (reported := ranks.fail(error)) is not error:
            raise reported from None
        raise


def _joined(launched: int) -> Ranks:
    from cntklite.training.parallel.mpi import join

    return join(launched)


def _steps(root: Section) -> Iterator[tuple[Section, str]]:
    """Each command's section, once for each of its actions."""
    if not (root.has("command") or root.has("train")):
        raise CntkError("found no command to run; expected configFile=FILE, and command=SECTION in it or after it.")
    commands = root.texts("command", ["train"])
    root.ignore(*commands)  # the later ones are not unused either
    for command in commands:
        if not root.has(command):
            hint = suggestion(command, root.own_keys())
            raise root.error("command", f"the command {quoted(command)} has no section of that name.{hint}")
        config = root.section(command)
        for name in config.texts("action", ["train"]):
            yield config, name


def _action_class(config: Section, name: str) -> type[Action]:
    if name in _UNSUPPORTED_ACTIONS:
        raise config.unsupported("action", f"The action {name}")
    if name not in _ACTIONS:
        hint = suggestion(name, [*_ACTIONS, *_UNSUPPORTED_ACTIONS])
        expected = "train, adapt, test, eval, cv, write, edit, plot, bnstat, dumpNodes or createLabelMap"
        raise config.error("action", f"action is {quoted(name)}; expected {expected}.{hint}")
    module, _, class_name = _ACTIONS[name].partition(":")
    action: type[Action] = getattr(import_module(f"cntklite.actions.{module}"), class_name)
    return action


def _redirect_log(root: Section, log: Log, rank: int) -> None:
    appends = root.boolean("appendLogFile", False)
    if root.text("stderr", "") not in ("", "-"):
        suffix = "".join(f"_{command}" for command in root.texts("command", ["train"])) + ".log"
        suffix = suffix * log.timestamping + (f".rank{rank}" if rank else "")
        log.redirect(Path(f"{root.path('stderr')}{suffix}"), append=appends)
