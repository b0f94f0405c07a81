"""Convolution and pooling against values that were recorded from CNTK 2.7, whose lists are in Python's order."""

from cntklite import nodes
from tests.nodes.goldens import cases, check_with_gradients
from tests.support import DEVICES, needs_shared

pytestmark = needs_shared


@DEVICES
@cases("convolution")
def test_convolution(case, device):
    attrs = case["attrs"]

    def make(weights, x):
        return nodes.Convolution(
            weights,
            x,
            weights.shape[:-1],
            mapCount=weights.shape[-1],
            strideShape=attrs["strides"][::-1],
            dimPadding=attrs["auto_padding"][::-1],
            transpose=case["op"] == "convolution_transpose",
            dimOutputShape=attrs.get("output_shape", [0])[::-1],
        )

    check_with_gradients(case, make, device)


@DEVICES
@cases("pooling")
def test_pooling(case, device):
    attrs = case["attrs"]
    settings = {
        "kernelShape": attrs.get("window", attrs.get("pooling_window_shape"))[::-1],
        "strideShape": attrs["strides"][::-1],
        "dimPadding": attrs.get("auto_padding", [False])[::-1],
    }

    def make(x):
        flags = {"ceilOut": attrs.get("ceil_out_dim", False), "poolIncludePad": attrs.get("include_pad", False)}
        pooled = nodes.Pooling(x, pool=attrs.get("pooling_type", "max"), **flags, **settings)
        return nodes.MaxUnpooling(pooled, x, **settings) if case["op"] == "max_unpooling" else pooled

    check_with_gradients(case, make, device)
