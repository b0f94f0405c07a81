"""Batch normalization."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.shape import TensorShape, is_known
from cntklite.core.types import Array
from cntklite.matrix import image_ops, ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.parameters import Constant, LearnableParameter
from cntklite.nodes.settings import BOOLEAN, REAL, TEXT, Setting

FIRST_VERSION_WITH_VARIANCE = 13  # earlier models hold 1 / the standard deviation, and count minibatches
_GUESSED_MINIBATCH_SIZE = 16  # CNTK's, to turn that count into samples
_CHANNELS_LAST = {"CHW": True, "cudnn": True, "HWC": False, "legacy": False}  # in config order


class _Running(NamedTuple):
    mean: Tensor
    variance: Tensor
    samples: Tensor


class _Normalised(NamedTuple):
    """The normalised input is `(x - mean) * inverse_deviation`."""

    mean: Tensor
    inverse_deviation: Tensor
    batch_share: Tensor | None  # the weight of each value in those statistics, if the minibatch has a part in them


@register
class BatchNormalization(ComputationNode):
    """`scale` times the standardised input, plus `bias`, for each element or with `spatial` each channel.

    Training uses the minibatch's statistics, and evaluation the running ones. The sixth input counts the samples
    in those, and is made if it is left out.
    """

    input_names = ("input", "scale", "bias", "runMean", "runVariance")
    optional_inputs = 1

    spatial = Setting("spatial", BOOLEAN, False)
    normalization_time_constant = Setting("normalizationTimeConstant", REAL, 0.0)
    blend_time_constant = Setting("blendTimeConstant", REAL, 0.0)
    epsilon = Setting("epsilon", REAL, 1e-5)
    use_cntk_engine = Setting("useCntkEngine", BOOLEAN, True)
    disable_regularization = Setting("disableRegularization", BOOLEAN, False, saved=False)
    image_layout = Setting("imageLayout", TEXT, "CHW")

    def _start(self, name: str) -> None:
        super()._start(name)
        self._loaded_count = 0

    def attach_inputs(self, *inputs: ComputationNode) -> None:
        """Sets the inputs, and makes the count that old models and NDL lack. CNTK would start it at 0."""
        if len(inputs) == 5:
            inputs += (Constant(float(self._loaded_count), self.name and f"{self.name}.run_sample_count"),)
        super().attach_inputs(*inputs)

    @property
    def scale_and_bias(self) -> Sequence[ComputationNode]:
        return self.inputs[1:3]

    @property
    def running_statistics(self) -> Sequence[ComputationNode]:
        """The mean, the variance and the number of samples in them."""
        return self.inputs[3:]

    @property
    def _samples_seen(self) -> float:
        return float(cast(LearnableParameter, self.inputs[5]).elements[0])

    def freeze(self) -> None:
        """From now on, training too uses the running statistics, and leaves them alone."""
        self.configure(normalizationTimeConstant=math.inf, blendTimeConstant=math.inf)

    @property
    def is_frozen(self) -> bool:
        """Whether training leaves the statistics alone. Those that have seen no sample are still taken once."""
        return self.normalization_time_constant == self.blend_time_constant == math.inf and self._samples_seen != 0

    def Validate(self, final: bool) -> None:
        x, *per_channel = self.inputs[:5]
        self.shape, self.axis = x.shape, x.axis
        channels = x.shape[-1] if self.spatial and x.shape else math.prod(x.shape)
        for node in per_channel if is_known(x.shape) else ():
            node.infer_shape((channels, 1)[: len(node.shape)])
        if not final:
            return
        self._check_settings()
        for node in self.running_statistics:
            if not isinstance(node, LearnableParameter):
                raise self.error(f"its input '{node.name}' is a {node.operation}; running statistics are parameters.")
        for node in per_channel:
            if node.axis:
                raise self.error(f"its input '{node.name}' is minibatch data; expected one value for all samples.")
            if math.prod(node.shape) != channels:
                raise self.error(
                    f"found {self.describe_all([x, node])}; expected the second to have {channels} values, "
                    f"one for each {'channel' if self.spatial else 'element'} of the first."
                )
        if math.prod(self.inputs[5].shape) != 1:
            raise self.error(f"runCount is {self.describe_all(self.inputs[5:])}; expected one number.")

    def _check_settings(self) -> None:
        if self.image_layout not in _CHANNELS_LAST or (self.spatial and not _CHANNELS_LAST[self.image_layout]):
            raise self.error(f"imageLayout is '{self.image_layout}'; expected CHW or cudnn.")
        for key, value in (("blendTimeConstant", self.blend_time_constant), ("epsilon", self.epsilon)):
            if not value >= 0:
                raise self.error(f"{key} is {value:g}; expected 0 or more.")

    @property
    def _channel_shape(self) -> TensorShape:
        """The shape in which a statistic broadcasts over a sample."""
        return (1,) * (len(self.shape) - 1) + self.shape[-1:] if self.spatial else self.shape

    def _channels_first(self, x: Tensor) -> Tensor:
        last = len(x.shape) - 1
        return x.transpose((last, *range(last))) if self.spatial and x.shape else x.reshape((x.size,))

    def _values_per_channel(self, x: Tensor) -> Tensor:
        return ops.frame_count(x) * (x.size // math.prod(self._channel_shape))

    def _batch_moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean, and the sum of squares around it."""
        mean, squares = image_ops.moments(self._channels_first(x))
        return mean.reshape(self._channel_shape), squares.reshape(self._channel_shape)

    def _stored(self, inputs: Sequence[Tensor]) -> _Running:
        mean, variance = (statistic.reshape(self._channel_shape) for statistic in inputs[3:5])
        return _Running(mean, variance, inputs[5].reshape((1,)))

    def _advanced(self, running: _Running, x: Tensor) -> _Running:
        """The running statistics with this minibatch in them."""
        frames, time_constant = ops.frame_count(x), self.normalization_time_constant
        if time_constant < 0:
            weight = frames / (frames + running.samples)
        elif time_constant == 0:
            weight = x.program.constant(1)
        else:
            half = ops.apply("tanh", frames * (0.5 / time_constant))  # gives 1 - exp(-t) without its cancellation
            weight = ops.select(running.samples, 2 * half / (1 + half), 1)
        weight = ops.select(frames, weight, 0)
        mean, squares = self._batch_moments(x)
        unbiased = squares * ops.apply("reciprocal", self._values_per_channel(x) - 1)
        return _Running(
            _mixed(weight, mean, running.mean), _mixed(weight, unbiased, running.variance), running.samples + frames
        )

    def _inverse_deviation(self, variance: Tensor) -> Tensor:
        return ops.apply("reciprocal", ops.apply("sqrt", variance + self.epsilon))

    def _normalised(self, inputs: Sequence[Tensor]) -> _Normalised:
        x, stored = inputs[0], self._stored(inputs)
        if not x.program.training or self.is_frozen:
            return _Normalised(stored.mean, self._inverse_deviation(stored.variance), None)
        share = ops.apply("reciprocal", self._values_per_channel(x))
        mean, squares = self._batch_moments(x)
        inverse_deviation = self._inverse_deviation(squares * share)
        if self.blend_time_constant:
            running = self._advanced(stored, x)
            weight = ops.select(stored.samples, 1 / (1 + ops.frame_count(x) / self.blend_time_constant), 0)
            mean = _mixed(weight, running.mean, mean)
            inverse_deviation = _mixed(weight, self._inverse_deviation(running.variance), inverse_deviation)
            share *= 1 - weight
        return _Normalised(mean, inverse_deviation, share)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        mean, inverse_deviation, _ = self._normalised(inputs)
        scale, bias = (parameter.reshape(self._channel_shape) for parameter in inputs[1:3])
        return ops.apply("multiply_add", inputs[0] - mean, scale * inverse_deviation, bias)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        """Records a gradient. With blending it is CNTK's approximation, which scales down the statistics' terms."""
        if index > 2:
            return None
        x, (mean, inverse_deviation, share) = inputs[0], self._normalised(inputs)
        sums = image_ops.centred_sums(self._channels_first(gradient), self._channels_first(x), mean)
        for_bias, products = (each.reshape(self._channel_shape) for each in sums)
        for_scale = products * inverse_deviation
        if index:
            return (for_scale if index == 1 else for_bias).reshape(inputs[index].shape)
        if share is not None:
            # Asking for x - mean again would make the forward pass store it.
            gradient += ops.apply("multiply_add", mean - x, for_scale * inverse_deviation * share, -for_bias * share)
        return gradient * (inputs[1].reshape(self._channel_shape) * inverse_deviation)

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("?", self.spatial)
        writer.number("d", self.normalization_time_constant, self.blend_time_constant)
        writer.number("i", _CHANNELS_LAST[self.image_layout])
        writer.number("Q", int(min(self._samples_seen, 2**63)) if self._samples_seen > 0 else 0)
        writer.number("d", self.epsilon)
        writer.number("?", self.use_cntk_engine)

    def Load(self, reader: BinaryReader, version: int) -> None:
        # Before version 6 the node had a version of its own, whose last digit says which fields there are.
        revision, count = 5, 0
        if version < 6:
            revision, _, _ = reader.number("i") - 0x10000, reader.number("i"), reader.number("?")
            if not 1 <= revision <= 4:
                raise reader.damaged(f"'{self.name}' has the revision {revision}; expected 1 to 4")
        found: dict[str, Any] = {"spatial": reader.number("?"), "epsilon": 0}
        time_constant = reader.number("d")
        if revision >= 4:
            found["normalizationTimeConstant"] = time_constant
        if revision >= 5:
            found["blendTimeConstant"] = reader.number("d")
        if revision >= 2:
            found["imageLayout"] = "CHW" if reader.number("i") else "HWC"
            count = (0 if reader.number("?") else 2**63) if version == 19 else reader.number("Q")
        if revision >= 3:
            found |= {"epsilon": reader.number("d"), "useCntkEngine": reader.number("?")}
        self.configure(**found)
        self._loaded_count = count * (_GUESSED_MINIBATCH_SIZE if version < FIRST_VERSION_WITH_VARIANCE else 1)


def _mixed(weight: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return weight * first + (1 - weight) * second


def record_running_statistics(nodes: Iterable[ComputationNode], values: Mapping[ComputationNode, Tensor]) -> None:
    """Makes a training Program move the running statistics. Nodes that share theirs move them one after another."""
    latest: dict[object, tuple[Tensor, Tensor]] = {}  # by buffer: the state, and what it is to become
    for node in nodes:
        if isinstance(node, BatchNormalization) and not node.is_frozen:
            inputs = [values[source] for source in node.inputs]
            inputs[0].program.origin = node.name
            stored = node._stored(inputs)
            running = _Running(*(latest.get(old.buffer, (old, old))[1].reshape(old.shape) for old in stored))
            for old, new in zip(stored, node._advanced(running, inputs[0]), strict=True):
                latest[old.buffer] = old, new
    for old, new in latest.values():
        old.program.assign(old, new)


def convert_inverse_deviations(nodes: Iterable[ComputationNode]) -> None:
    """Gives the nodes of an old model the variances that CNTK gives them. It adds epsilon rather than take it away."""
    holders = {node.inputs[4]: node.epsilon for node in nodes if isinstance(node, BatchNormalization)}
    for holder, epsilon in holders.items():
        if isinstance(holder, LearnableParameter):
            with np.errstate(all="ignore"):
                variance: Array = 1 / np.maximum(holder.elements**2, 1e-30) + epsilon
            holder.replace_loaded(variance)
