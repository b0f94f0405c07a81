"""The launches of maps and reductions, alone or side by side."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import accumulate

from cntklite.backends.cuda.compiler import THREADS
from cntklite.backends.cuda.launcher import BaseLauncher, team_size
from cntklite.backends.cuda.passes.stages import TERMS_OF_A_THREAD
from cntklite.backends.cuda.task_code import (
    MAX_ARGUMENT_WORDS,
    Task,
    TaskWriter,
    argument_words,
    element_type,
    packet_lanes,
    tasks_source,
)
from cntklite.backends.cuda.tasks import (
    OPS_ON_RUNS,
    PAIRED_SUMS,
    WARP,
    Batch,
    Chain,
    Combine,
    Parts,
    Rows,
    largest_team,
    leaves,
)
from cntklite.backends.shared.geometry import SETTINGS, Space, collapse
from cntklite.matrix.instructions import Instruction, Map, Op, Step
from cntklite.matrix.tensor import Buffer, Tensor

LARGE_MAP = 1 << 16  # the elements from which a map is worth a kernel for its own shape
NARROW_INDICES = 1 << 31
_RANK_OF_SMALL_MAPS = 3
_MOST_KINDS = 8  # in a kernel, which needs the registers of the largest and takes the time to compile them all
_REDUCTIONS = {"sum": "Reduce<SUM>", "max": "Reduce<MAX>", "min": "Reduce<MIN>", "prod": "Reduce<PRODUCT>"}
_REDUCTIONS |= dict.fromkeys(PAIRED_SUMS, "AddSums")


def _row_team(width: int) -> int:
    """A warp at least, unless the row is shorter: a thread's elements are loaded one after another."""
    return max(team_size(width), min(WARP, 1 << (width - 1).bit_length()))


def _padded(space: Space) -> Space:
    """Returns the space with inner dimensions of size 1 added, so that most small maps of a formula share a kernel."""
    added = max(0, _RANK_OF_SMALL_MAPS - len(space.sizes))
    return space._replace(sizes=[1] * added + space.sizes, strides=[(0,) * added + own for own in space.strides])


class TaskLauncher(BaseLauncher):
    def tasks(self, item: Instruction) -> None:
        """Launches a Batch or a lone task, in as few kernels as can take their words."""
        members = item.members if isinstance(item, Batch) else [item]
        name, kinds = f"{min(member.op for member in members)}_tasks", dict[str, list[Task]]()
        for member in members:
            task = self._task(member)
            is_full = argument_words(kinds) + 2 + len(task.words) > MAX_ARGUMENT_WORDS
            if kinds and (is_full or (task.code not in kinds and len(kinds) == _MOST_KINDS)):
                self._launch_kinds(name, kinds)
                kinds = {}
            kinds.setdefault(task.code, []).append(task)
        self._launch_kinds(name, kinds)

    def _launch_kinds(self, name: str, kinds: dict[str, list[Task]]) -> None:
        kinds = {code: kinds[code] for code in sorted(kinds)}  # so that the same tasks in any order share a kernel
        words: list[Tensor | int] = []
        blocks = 0
        for tasks in kinds.values():
            first_blocks = list(accumulate((task.blocks for task in tasks), initial=blocks))
            words += [*first_blocks, *(word for task in tasks for word in task.words)]
            blocks = first_blocks[-1]
        self._launch(tasks_source(name, kinds), name, blocks, *words)

    def _task(self, item: Instruction) -> Task:
        if isinstance(item, Map):
            return self._map(item)
        if isinstance(item, Rows):
            return self._rows(item)
        if isinstance(item, Parts):
            return self._first_stage(item)
        if isinstance(item, Chain | Combine):
            return self._chain(item)
        if item.op in OPS_ON_RUNS:
            return self._runs(item)
        return self._tally(item) if item.op is Op.TALLY else self._reduce(item)

    def _frames_of(self, item: Instruction) -> int:
        return self._frames if item.axis else 1

    def _writer(self, item: Instruction, *, has_constant_sizes: bool = False) -> TaskWriter:
        """Indices have 32 bits where no element lies further out. A time step's frames may lie anywhere."""
        views = item.inputs + item.outputs
        reach = max(max(view.size, view.buffer.width) * (self._frames if view.axis else 1) for view in views)
        is_narrow = self._loop_body is None and reach < NARROW_INDICES
        return TaskWriter(item, has_constant_sizes=has_constant_sizes, has_narrow_indices=is_narrow)

    def _map(self, item: Map) -> Task:
        views, elements = item.inputs + item.outputs, self._frames_of(item) * item.outputs[0].size
        space, is_large = collapse(views, has_frames=item.axis is not None, least_rank=1), elements >= LARGE_MAP
        if item.axis and not is_large:
            space = _padded(space)
        lanes = packet_lanes(item, space, [self._address(view) for view in views]) if is_large else 1
        code = self._writer(item, has_constant_sizes=is_large)
        code.whole_map(item, space, lanes)
        return code.task(self._blocks(elements // lanes))

    def _rows(self, item: Rows) -> Task:
        code, team = self._writer(item), _row_team(max(view.size for view in item.inputs + item.outputs))
        with _for_each_run(code, team, "1"):
            for member in item.members:
                if member is not item.members[0]:
                    code.write("__syncthreads();")
                if isinstance(member, Map):
                    code.map_of_frame(member)
                else:
                    _work_on_run(code, member, member.inputs[0].size)
        return code.task(self._blocks(self._frames, team))

    def _runs(self, item: Instruction) -> Task:
        code, settings = self._writer(item), SETTINGS[item.op](item)
        team = _row_team(settings["width"])
        with _for_each_run(code, team, code.word(settings["runs"])):
            _work_on_run(code, item, settings["width"])
        return code.task(self._blocks(self._frames_of(item) * settings["runs"], team))

    def _tally(self, item: Instruction) -> Task:
        """Adds one value, since `stages.staged` has summed any others."""
        code = self._writer(item)
        code.write(f"if (threadIdx.x == 0) *{code.pointer(item.outputs[0])} += *{code.pointer(item.inputs[0])};")
        return code.task(1)

    def _reduce(self, item: Instruction) -> Task:
        code, settings, (result,) = self._writer(item), SETTINGS[item.op](item), item.outputs
        inner, size = settings["inner"], code.word(result.size)
        if settings["over_frames"]:
            results, length, most = f"{{0, {size}}}", "frames.end", self._frames
        else:
            results, most = f"{{frames.begin * {size}, frames.end * {size}}}", settings["length"]
            length = code.word(most)
        team = min(team_size(most), largest_team(inner))
        sizes = results, length, code.word(inner), code.word(team), "1"
        _reduce_middle(code, item, item.settings["kind"], sizes)
        return code.task(self._blocks(result.size * (self._frames if result.axis else 1), team))

    def _first_stage(self, item: Parts) -> Task:
        code, length, results = self._writer(item), item.length * self._frames_of(item), item.outer * item.inner
        team = min(team_size(length), largest_team(item.inner))
        parts = max(1, min(item.partial.shape[1], length // (TERMS_OF_A_THREAD * team)))
        self._parts[item.partial.buffer] = parts
        all_results, all_terms = f"{{0, {code.word(results)}}}", f"{code.word(item.length)} * frames.end"
        _reduce_middle(code, item, item.kind, (all_results, all_terms, *map(code.word, (item.inner, team, parts))))
        return code.task(self._blocks(parts * results, team))

    def _chain(self, item: Chain | Combine) -> Task:
        first, *others = leaves(item)
        assert isinstance(first, Combine)
        code, parts, results = self._writer(item), self._parts[first.partial.buffer], first.outputs[0].size
        # Few results get large teams, which wait for fewer loads in turn. Many get teams that read whole lines.
        team = min(team_size(parts), max(largest_team(results), team_size(self._resident_blocks * THREADS // results)))
        reduction, partial = _REDUCTIONS[first.kind], _results(code, first.partial, first.kind)
        arguments = "share", partial, *map(code.word, (results, parts, team))
        parameters = f"Position element, {reduction}::Value combined"
        with code.call_with_lambda(f"combine_parts<{reduction}, Position>", *arguments, parameters=parameters):
            made: dict[Buffer, str] = {}  # all views of these are whole
            for output, value in zip(first.outputs, _combined_values(code, first), strict=True):
                made[output.buffer] = f"made{len(made)}"
                code.write(f"{element_type(output)} {made[output.buffer]} = {value};")
            for member in others:
                _follow(code, member, made)
            stored = {view.buffer: view for view in item.outputs if view.buffer in made}
            code.write(*(f"{code.pointer(view)}[element] = {made[buffer]};" for buffer, view in stored.items()))
        return code.task(self._blocks(results, team))


def _for_each_run(code: TaskWriter, team: int, runs_in_a_frame: str) -> AbstractContextManager[None]:
    code.write(f"Team team = Team::adjacent({code.word(team)});")
    runs = f"frames.begin * {runs_in_a_frame}", f"frames.end * {runs_in_a_frame}"
    return code.call_with_lambda("share.for_each", "team", *runs, parameters="Index run, bool exists")


def _work_on_run(code: TaskWriter, item: Instruction, width: int) -> None:
    function = item.op if item.op in OPS_ON_RUNS else f"reduce_run<{_REDUCTIONS[item.settings['kind']]}>"
    operands = map(code.pointer, item.inputs + item.outputs)
    code.call(function, "team", *operands, "run", "exists", code.word(width))


def _results(code: TaskWriter, tensor: Tensor, kind: str) -> str:
    """Returns the pointer to a reduction's results, whole or partial."""
    return f"(Sums *){code.pointer(tensor)}" if kind in PAIRED_SUMS else code.pointer(tensor)


def _reduce_middle(code: TaskWriter, item: Instruction, kind: str, sizes: Sequence[str]) -> None:
    """Writes a call of the function of this name, whose arguments from `results` to `parts` are the `sizes`."""
    first, *others = map(code.pointer, item.inputs)
    term = f"{first}[at]"
    if kind == Op.MOMENTS:  # the centres are the first row
        term = f"by_itself({term} - {first}[column])"
    elif kind == Op.CENTRED_SUMS:
        term = f"Weighted{{{term}, {others[0]}[at] - {others[1]}[column]}}"
    function, output = f"reduce_middle<{_REDUCTIONS[kind]}, Position>", _results(code, item.outputs[0], kind)
    with code.call_with_lambda(function, "share", *sizes, output, parameters="Position at, Position column"):
        code.write(f"return {term};")


def _combined_values(code: TaskWriter, item: Combine) -> list[str]:
    if item.kind == Op.MOMENTS:
        values = item.inputs[1]
        count = f"{code.word(values.size // item.outputs[0].size)} * frames.end"
        code.write(f"Moments moments = moments_of(combined, {count}, {code.pointer(values)} + element);")
        return ["moments.mean", "moments.squares"]
    return ["combined.weights", "combined.products"] if item.kind == Op.CENTRED_SUMS else ["combined"]


def _follow(code: TaskWriter, item: Instruction, made: dict[Buffer, str]) -> None:
    """Writes a later member of a chain, which finds what earlier ones have `made` in registers."""
    values: dict[Step | Tensor, str] = {view: made[view.buffer] for view in item.inputs if view.buffer in made}
    if loads := [view for view in item.inputs if view.buffer not in made]:
        values.update(code.elements(loads, collapse(loads, has_frames=False, least_rank=1), "element").items())
    if isinstance(item, Map):
        made.update(zip((view.buffer for view in item.outputs), code.formulas(item, values), strict=True))
    else:
        code.write(f"*{code.pointer(item.outputs[0])} += {values[item.inputs[0]]};")
