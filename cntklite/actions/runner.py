"""Runs, or checks, each action of each command that a config lists."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.actions.job_files import check_outputs, protect_inputs, redirect_log
from cntklite.builders import find_builder
from cntklite.config.audit import audit
from cntklite.config.command_line import Config, parse_command_line
from cntklite.config.options import ACTIONS, TOP
from cntklite.config.outline import Place, all_commands, listed_commands, places_in
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, UnsupportedError, quoted, suggestion
from cntklite.system.files import atomic_write
from cntklite.system.interruption import Interrupted
from cntklite.system.log import Log, failure_line
from cntklite.system.ranks import Ranks, is_launched
from cntklite.system.workspace import current_workspace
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
    "predict": "predict:Predict",
    "report": "report:Report",
    "bnstat": "bnstat:BatchNormalizationStatistics",
    "SVD": "svd:ParameterSVD",
    "writeWordAndClass": "write_word_and_class:WriteWordAndClass",
    "convertdbn": "dbn:ConvertDbn",
    "exportdbn": "dbn:ExportDbn",
}
_UNSUPPORTED_ACTIONS = ("devtest",)


class Command(NamedTuple):
    """A command as it is seen before it runs, with the sections that it will open."""

    section: Section
    places: list[Place]


def run_commands(arguments: Sequence[str], log: Log | None = None) -> list[CommandResult]:
    with _job(arguments, log or Log()) as job:
        root, log = job.root, job.log
        log.timestamping = root.boolean("timestamping", False)
        done_file = root.path("doneFile") if root.text("doneFile", "") else None
        commands = _protect_files(job)
        redirect_log(root, log, job.ranks.rank)
        # A slip in a late command should not wait until the training before it has ended.
        for config, name in _steps(root):
            _action_class(config, name)
        root.usage.forget_sections()
        _check_settings(job, commands)

        results = []
        for index, name in enumerate(listed_commands(root)):
            job.later_commands = [command.section for command in commands[index + 1 :]]
            current_workspace().model_gates.clear()
            protect_inputs(commands[index].places, is_in_use=True)
            config = root.section(name)
            results += [_run_action(config, action, job) for action in config.texts("action", ["train"])]
        if done_file and job.ranks.is_main:
            with atomic_write(done_file) as file:
                file.write(f"Successfully finished at {time.strftime('%Y/%m/%d %H:%M:%S')}\n".encode())
        log.line()
        log.line("__COMPLETED__" if log.timestamping else "COMPLETED.")
        return results


def _run_action(config: Section, name: str, job: Job) -> CommandResult:
    job.log.line()
    for text in ("#" * 78, f"# {f'{config.name} command ({name} action)':74} #", "#" * 78):
        job.log.line(text)
    result, action = CommandResult(config.name, name), _action_class(config, name)
    if action.uses_all_ranks or job.ranks.is_main:
        action(config, job).run(result)
    job.log.open_file()
    job.ranks.each(0)  # the next action may read what this one wrote
    return result


def _protect_files(job: Job) -> list[Command]:
    """Protects the inputs of all the config's commands, and returns those of this run."""
    root = job.unobserved_root
    commands = {section.name.lower(): Command(section, places_in(section)) for section in all_commands(root)}
    for command in commands.values():
        protect_inputs(command.places, is_in_use=False)
    return [commands[name.lower()] for name in listed_commands(root) if name.lower() in commands]


def _check_settings(job: Job, commands: list[Command]) -> None:
    places = [place for command in commands for place in command.places]
    audit(job.unobserved_root, places, job.log)
    check_outputs([Place(TOP, job.unobserved_root), *places])


def check_commands(arguments: Sequence[str], *, strict: bool) -> None:
    with _job(arguments, Log(), only_checks=True) as job:
        root = job.root
        root.ignore("timestamping", "stderr", "appendLogFile", "doneFile", "parallelTrain")
        if root.has("command") or root.has("train") or not find_builder(root):
            list(_steps(root))  # raises for a command that is absent
            root.usage.forget_sections()
            _check_settings(job, _protect_files(job))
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
def _job(arguments: Sequence[str], log: Log, *, only_checks: bool = False) -> Iterator[Job]:
    """The job that the arguments describe. Its log is closed afterwards, with the error if there is one."""
    job, last_words = None, ""
    current_workspace().warn = log.warn
    try:
        with _parsed(arguments, log, is_rank=is_launched() and not only_checks) as (config, ranks):
            job = Job(config, log, only_checks=only_checks, ranks=ranks)
            # Results are always deterministic, and the others only tune CNTK's memory use or output.
            job.root.ignore("forceDeterministicAlgorithms", "optimizeGradientAccumulation", "progressTracing")
            yield job
    except CntkError as error:
        last_words = failure_line(error)
        if job and not isinstance(error, UnsupportedError):
            for message, location in job.root.usage.unread(misspelt_only=True):  # often the cause
                log.warn(message, location)
        raise
    except Interrupted as stop:
        last_words = str(stop)
        raise
    finally:
        log.close(last_words)


@contextmanager
def _parsed(arguments: Sequence[str], log: Log, *, is_rank: bool) -> Iterator[tuple[Config, Ranks]]:
    """Yields the config and the ranks that share the job. No rank is left waiting for one that has failed."""
    ranks, joins = None, is_rank
    try:
        config = parse_command_line(arguments, log)
        joins = is_parallel(config.root, joins) and is_rank
        ranks = Ranks()  # if joining fails, there is nobody to tell
        ranks = _joined() if joins else ranks
        log.uses_stderr = ranks.is_main
        yield config, ranks
    except BaseException as error:
        ranks = ranks or (_joined() if joins else Ranks())
        if (reported := ranks.fail(error)) is not error:
            raise reported from None
        raise


def _joined() -> Ranks:
    from cntklite.training.parallel.mpi import join

    return join()


def _steps(root: Section) -> Iterator[tuple[Section, str]]:
    """Each command's section, once for each of its actions."""
    if not (root.has("command") or root.has("train")):
        raise CntkError("found no command to run; expected configFile=FILE, and command=SECTION in it or after it.")
    commands = listed_commands(root)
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
        expected = f"one of {', '.join(ACTIONS)}"
        raise config.error("action", f"action is {quoted(name)}; expected {expected}.{hint}")
    module, _, class_name = _ACTIONS[name].partition(":")
    action: type[Action] = getattr(import_module(f"cntklite.actions.{module}"), class_name)
    return action
