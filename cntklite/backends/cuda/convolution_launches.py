"""The launches of a convolution and of its two gradients."""

from collections.abc import Sequence

from cntklite.backends.cuda.compiler import THREADS
from cntklite.backends.cuda.convolution_code import convolution_source, correlation_source
from cntklite.backends.cuda.convolution_plan import Geometry, Problem, convolution_plans, correlation_plans
from cntklite.backends.cuda.launcher import Arguments, BaseLauncher, epilogue_arguments
from cntklite.matrix.instructions import Instruction, Op, Product
from cntklite.matrix.tensor import Tensor

_VECTOR_BYTES = 16


class ConvolutionLauncher(BaseLauncher):
    def convolve(self, item: Product) -> None:
        """Launches a convolution, or its input's gradient, whose weights `passes.stages` has arranged."""
        problem = self._problem(item, item.factors[1], item.factors)
        plan = min(convolution_plans(problem))
        self._launch(
            convolution_source(problem, plan.tiling, *item.as_epilogue()),
            "convolve",
            self._blocks(plan.jobs, THREADS),
            *(*item.factors, *problem.geometry.words, *epilogue_arguments(item)),
        )

    def correlate(self, item: Instruction) -> None:
        (gradient,) = item.outputs
        problem = self._problem(item, gradient, item.inputs)
        plan = min(correlation_plans(problem))
        partial_bytes = plan.jobs * plan.tiling.rows * plan.tiling.columns * self._dtype.itemsize
        partial_sums = self._scratch(partial_bytes) if plan.parts > 1 else 0
        arguments: Arguments = (*item.inputs, gradient, partial_sums, *problem.geometry.words, plan.parts)
        self._launch(correlation_source(problem, plan.tiling), item.op, self._blocks(plan.jobs, THREADS), *arguments)

    def _problem(self, item: Instruction, weights: Tensor, factors: Sequence[Tensor]) -> Problem:
        (_, channels, maps), groups = weights.shape, item.settings["groups"]
        is_back = item.op is Op.CONVOLVE_BACK
        geometry = Geometry.of(item.settings["windows"], groups, channels, maps // groups, is_back=is_back)
        is_aligned = all(self._address(factor) % _VECTOR_BYTES == 0 for factor in factors)
        return Problem(geometry, self._frames, self._dtype, is_aligned, self._device.multiprocessors)
