"""The launches of maps and reductions, alone or side by side."""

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
from cntklite.backends.cuda.tasks import PAIRED_SUMS, WARP, Batch, Chain, Combine, Parts, Rows, largest_team, leaves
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
        kinds: dict[str, list[Task]] = {}
        for member in item.members if isinstance(item, Batch) else [item]:
            task = self._task(member)
            is_full = argument_words(kinds) + 2 + len(task.words) > MAX_ARGUMENT_WORDS
            if kinds and (is_full or (task.code not in kinds and len(kinds) == _MOST_KINDS)):
                self._launch_kinds(item.op, kinds)
                kinds = {}
            kinds.setdefault(task.code, []).append(task)
        self._launch_kinds(item.op, kinds)

    def _launch_kinds(self, op: Op, kinds: dict[str, list[Task]]) -> None:
        words: list[Tensor | int] = []
        blocks = 0
        for tasks in kinds.values():
            first_blocks = list(accumulate((task.blocks for task in tasks), initial=blocks))
            words += [*first_blocks, *(word for task in tasks for word in task.words)]
            blocks = first_blocks[-1]
        self._launch(tasks_source(f"{op}_tasks", kinds), f"{op}_tasks", blocks, *words)

    def _task(self, item: Instruction) -> Task:
        if isinstance(item, Map):
            return self._map(item)
        if isinstance(item, Rows):
            return self._rows(item)
        if isinstance(item, Parts):
            return self._first_stage(item)
        if isinstance(item, Chain | Combine):
            return self._chain(item)
        return {Op.REDUCE: self._reduce, Op.LOG_SOFTMAX: self._log_softmax, Op.TALLY: self._tally}[item.op](item)

    def _frames_of(self, item: Instruction) -> int:
        return self._frames if item.axis else 1

    def _writer(self, item: Instruction, *, has_constant_sizes: bool = False) -> TaskWriter:
        """Indices have 32 bits where no element lies further out. A time step's frames may lie anywhere."""
        widths = (max(view.size, view.buffer.width) for view in item.inputs + item.outputs if view.axis)
        counts = [self._frames * width for width in widths]
        counts += [max(view.size, view.buffer.width) for view in item.inputs + item.outputs]
        is_narrow = self._loop_body is None and max(counts) < NARROW_INDICES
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
        code.write(f"Team team = Team::adjacent({code.word(team)});")
        with code.braces("share.for_each(team, frames.begin, frames.end, [&](Index frame, bool exists)", ");"):
            for member in item.members:
                if member is not item.members[0]:
                    code.write("__syncthreads();")
                if isinstance(member, Map):
                    code.map_of_frame(member)
                    continue
                source, result = code.pointer(member.inputs[0]), code.pointer(member.outputs[0])
                run = f"team, {source}, {result}, frame, exists, {code.word(member.inputs[0].size)}"
                is_softmax = member.op is Op.LOG_SOFTMAX
                function = "log_softmax" if is_softmax else f"reduce_run<{_REDUCTIONS[member.settings['kind']]}>"
                code.write(f"{function}({run});")
        return code.task(self._blocks(self._frames, team))

    def _log_softmax(self, item: Instruction) -> Task:
        code, settings = self._writer(item), SETTINGS[item.op](item)
        team, runs = _row_team(settings["width"]), code.word(settings["runs"])
        code.write(f"Team team = Team::adjacent({code.word(team)});")
        all_runs = f"frames.begin * {runs}, frames.end * {runs}"
        with code.braces(f"share.for_each(team, {all_runs}, [&](Index run, bool exists)", ");"):
            source, result = code.pointer(item.inputs[0]), code.pointer(item.outputs[0])
            code.write(f"log_softmax(team, {source}, {result}, run, exists, {code.word(settings['width'])});")
        return code.task(self._blocks(self._frames_of(item) * settings["runs"], team))

    def _tally(self, item: Instruction) -> Task:
        """Adds one value, since `stages.staged` has summed any others."""
        code = self._writer(item)
        code.write(f"if (threadIdx.x == 0) *{code.pointer(item.outputs[0])} += *{code.pointer(item.inputs[0])};")
        return code.task(1)

    def _reduce(self, item: Instruction) -> Task:
        code, settings, (result,) = self._writer(item), SETTINGS[item.op](item), item.outputs
        length, inner, size = settings["length"], settings["inner"], code.word(result.size)
        if settings["over_frames"]:
            results, terms, team = f"{{0, {size}}}", "frames.end", min(team_size(self._frames), largest_team(inner))
        else:
            results, terms = f"{{frames.begin * {size}, frames.end * {size}}}", code.word(length)
            team = min(team_size(length), largest_team(inner))
        reduction, sizes = _REDUCTIONS[item.settings["kind"]], f"{terms}, {code.word(inner)}, {code.word(team)}, 1"
        term = f"[&](Position at, Position) {{ return {code.pointer(item.inputs[0])}[at]; }}"
        code.write(f"reduce_middle<{reduction}, Position>(share, {results}, {sizes}, {code.pointer(result)}, {term});")
        return code.task(self._blocks(result.size * (self._frames if result.axis else 1), team))

    def _first_stage(self, item: Parts) -> Task:
        code, length, results = self._writer(item), item.length * self._frames_of(item), item.outer * item.inner
        team = min(team_size(length), largest_team(item.inner))
        parts = max(1, min(item.partial.shape[1], length // (TERMS_OF_A_THREAD * team)))
        self._parts[item.partial.buffer] = parts
        inputs, partial = [code.pointer(view) for view in item.inputs], code.pointer(item.partial)
        term = f"{inputs[0]}[at]"
        if item.kind == Op.MOMENTS:  # the centres are the first row
            partial, term = f"(Sums *){partial}", f"by_itself({term} - {inputs[0]}[column])"
        elif item.kind == Op.CENTRED_SUMS:
            partial, term = f"(Sums *){partial}", f"Weighted{{{term}, {inputs[1]}[at] - {inputs[2]}[column]}}"
        sizes = f"{code.word(item.length)} * frames.end, {code.word(item.inner)}, {code.word(team)}, {code.word(parts)}"
        call = (
            f"reduce_middle<{_REDUCTIONS[item.kind]}, Position>(share, {{0, {code.word(results)}}}, {sizes}, {partial}"
        )
        code.write(f"{call}, [&](Position at, Position column) {{ return {term}; }});")
        return code.task(self._blocks(parts * results, team))

    def _chain(self, item: Chain | Combine) -> Task:
        first, *others = leaves(item)
        assert isinstance(first, Combine)
        code, parts, results = self._writer(item), self._parts[first.partial.buffer], first.outputs[0].size
        # Few results get large teams, which wait for fewer loads in turn. Many get teams that read whole lines.
        team = min(team_size(parts), max(largest_team(results), team_size(self._resident_blocks * THREADS // results)))
        partial = ("(Sums *)" if first.kind in PAIRED_SUMS else "") + code.pointer(first.partial)
        sizes = f"{code.word(results)}, {code.word(parts)}, {code.word(team)}"
        reduction = _REDUCTIONS[first.kind]
        call = f"combine_parts<{reduction}, Position>(share, {partial}, {sizes}"
        with code.braces(f"{call}, [&](Position element, {reduction}::Value combined)", ");"):
            made: dict[Buffer, str] = {}  # all views of these are whole
            for output, value in zip(first.outputs, _combined_values(code, first), strict=True):
                made[output.buffer] = f"made{len(made)}"
                code.write(f"{element_type(output)} {made[output.buffer]} = {value};")
            for member in others:
                _follow(code, member, made)
            stored = {view.buffer: view for view in item.outputs if view.buffer in made}
            code.write(*(f"{code.pointer(view)}[element] = {made[buffer]};" for buffer, view in stored.items()))
        return code.task(self._blocks(results, team))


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
