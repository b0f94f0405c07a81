"""The launches of the image ops."""

from cntklite.backends.cuda.compiler import THREADS
from cntklite.backends.cuda.convolution_launches import ConvolutionLauncher
from cntklite.backends.shared.geometry import SETTINGS
from cntklite.matrix.instructions import Instruction


class ImageLauncher(ConvolutionLauncher):
    def pooling(self, item: Instruction) -> None:
        self._plain("pooling.cu", item, self._blocks(self._frames * item.outputs[0].size))

    def region_unpool(self, item: Instruction) -> None:
        """Launches as few shares of each image as fill the device, since every share reads every position."""
        settings = SETTINGS[item.op](item)
        threads = self._frames * settings["channels"]
        shares = 1 << (min(settings["pixels"], self._resident_blocks * THREADS // threads) // 2).bit_length()
        self._plain("pooling.cu", item, self._blocks(threads * shares), shares)
