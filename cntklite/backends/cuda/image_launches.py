"""The launches of the image ops."""

import math

from cntklite.backends.cuda import codegen, convolution_code
from cntklite.backends.cuda.compiler import THREADS, kernel_file
from cntklite.backends.cuda.launcher import DOUBLE_BYTES, Arguments, BaseLauncher, epilogue_arguments, reduction_team
from cntklite.backends.shared.geometry import SETTINGS, settings_words
from cntklite.matrix.image_ops import Windows
from cntklite.matrix.instructions import Instruction, Op, Product
from cntklite.matrix.ops import REDUCTIONS

_MIN_PANELS_OF_A_PART = 8  # or else a block would spend its time on starting and finishing a tile


def divisor(value: int) -> tuple[int, int, int]:
    """convolution.cuh's Divisor, by Granlund and Montgomery's method. It is exact for all numbers below 2**63."""
    shift = (value - 1).bit_length()
    multiplier = 2**64 * (2**shift - value) // value + 1
    return value, (multiplier + 2**63) % 2**64 - 2**63, shift  # words are signed


def _convolution_sizes(item: Instruction) -> list[int]:
    """Returns the words of convolution.cuh's Convolution."""
    settings, is_back = SETTINGS[item.op](item), item.op is Op.CONVOLVE_BACK
    windows: Windows = item.settings["windows"]
    divisors = [settings["group_maps" if is_back else "group_channels"]]
    divisors += [window.size if is_back else window.count for window in windows]
    divisors += [window.kernel for window in windows]
    divisors += [min(window.stride, window.reach) for window in windows]  # a lone window's could overflow a phase
    return [*settings.values(), *(word for value in divisors for word in divisor(value))]


def _tiling(rows: int, *, has_work_for_large: bool = True) -> codegen.Tiling:
    return (
        codegen.LARGE_TILES
        if has_work_for_large and 2 * rows > codegen.LARGE_TILES.rows
        else convolution_code.FLAT_TILES
    )


class ImageLauncher(BaseLauncher):
    def convolve(self, item: Product) -> None:
        (image, weights), groups, is_back = item.factors, item.settings["groups"], item.op is Op.CONVOLVE_BACK
        taps, channels, maps = weights.shape
        arranged = self._scratch(weights.size * self._dtype.itemsize)
        arguments: Arguments = (weights, arranged, groups, channels, maps // groups, taps, is_back)
        self._launch(kernel_file("weights.cu"), "arrange_weights", self._blocks(weights.size), *arguments)

        rows, places = item.product.shape[0] // groups, self._frames * math.prod(item.product.shape[1:])
        large_tiles = groups * codegen.LARGE_TILES.tiles(rows, places)
        tiling = _tiling(rows, has_work_for_large=2 * large_tiles >= self._device.multiprocessors)
        self._launch(
            convolution_code.convolution_source(*item.as_epilogue(), tiling, is_back=is_back),
            "convolve",
            self._blocks(groups * tiling.tiles(rows, places), THREADS),
            *(image, arranged, *_convolution_sizes(item), *epilogue_arguments(item)),
        )

    def correlate(self, item: Instruction) -> None:
        (gradient,), groups = item.outputs, item.settings["groups"]
        taps, channels, maps = gradient.shape
        tiling, places = _tiling(maps // groups), self._frames * item.inputs[1].size // maps
        tiles = groups * tiling.tiles(maps // groups, taps * channels)
        parts = max(1, min(self._resident_blocks // tiles, places // (_MIN_PANELS_OF_A_PART * tiling.depth)))
        results = self._scratch(parts * gradient.size * DOUBLE_BYTES) if parts > 1 else self._address(gradient)
        self._launch(
            convolution_code.correlation_source(tiling, has_parts=parts > 1),
            item.op,
            self._blocks(parts * tiles, THREADS),
            *(*item.inputs, results, *_convolution_sizes(item), parts),
        )
        if parts > 1:
            self._combine_parts(results, gradient, REDUCTIONS.index("sum"), parts)

    def pooling(self, item: Instruction) -> None:
        self._plain("pooling.cu", item, self._blocks(self._frames * item.outputs[0].size))

    def region_unpool(self, item: Instruction) -> None:
        """Launches as few shares of each image as fill the device, since every share reads every position."""
        settings = SETTINGS[item.op](item)
        threads = self._frames * settings["channels"]
        shares = 1 << (min(settings["pixels"], self._resident_blocks * THREADS // threads) // 2).bit_length()
        self._plain("pooling.cu", item, self._blocks(threads * shares), shares)

    def moments(self, item: Instruction) -> None:
        source, (channels, rows) = kernel_file("moments.cu"), settings_words(item)
        operands: Arguments = (0, *item.inputs, *item.inputs) if item.op is Op.MOMENTS else item.inputs
        team = reduction_team(rows * self._frames, channels)
        parts = max(1, self._reduction_parts(rows * self._frames, channels, team))
        partial_sums = self._scratch(parts * channels * 2 * DOUBLE_BYTES)
        first: Arguments = (*operands, partial_sums, channels, rows, parts, team)
        self._launch(source, "sum_to_parts", self._blocks(parts * channels, team), *first)
        team = reduction_team(parts, channels)
        second: Arguments = (partial_sums, item.inputs[-1], *item.outputs, channels, rows, parts, team)
        self._launch(source, item.op, self._blocks(channels, team), *second)
