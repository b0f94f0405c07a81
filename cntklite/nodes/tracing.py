"""The node that shows values in a job's log."""

import re

from cntklite.core.errors import quoted
from cntklite.nodes.node import register
from cntklite.nodes.nonlinearity import Pass
from cntklite.nodes.settings import BOOLEAN, NARROW_TEXT, TEXT, Setting, integer

PRECISION_FORMAT = re.compile(r"[-+ #0]*\d{0,3}(\.\d{0,3})?")  # what printf has between the % and the letter
_COUNT = integer("Q", 0, 2**64 - 1)


@register
class Trace(Pass):
    """The input, unchanged. A job logs it for the first `logFirst` minibatches, and then every `logFrequency`.

    In BrainScript, the settings that lay the values out are the fields of `format`, as for the write action.
    """

    input_names = ("node",)
    say = Setting("say", TEXT, "")
    log_first = Setting("logFirst", _COUNT, 10)
    log_frequency = Setting("logFrequency", _COUNT, 100)
    log_gradient_too = Setting("logGradientToo", BOOLEAN, False)
    is_category_label = Setting("isCategoryLabel", BOOLEAN, False)
    label_mapping_file = Setting("labelMappingFile", TEXT, "")
    is_sparse_format = Setting("isSparse", BOOLEAN, False)
    transpose = Setting("transpose", BOOLEAN, True)
    prologue = Setting("prologue", NARROW_TEXT, "")
    epilogue = Setting("epilogue", NARROW_TEXT, "")
    sequence_separator = Setting("sequenceSeparator", NARROW_TEXT, "")
    sequence_prologue = Setting("sequencePrologue", NARROW_TEXT, "")
    sequence_epilogue = Setting("sequenceEpilogue", NARROW_TEXT, r"\n")
    element_separator = Setting("elementSeparator", NARROW_TEXT, " ")
    sample_separator = Setting("sampleSeparator", NARROW_TEXT, r"\n")
    precision_format = Setting("precisionFormat", NARROW_TEXT, "")
    only_up_to_row = Setting("onlyUpToRow", _COUNT, 100_000_000)
    only_up_to_t = Setting("onlyUpToT", _COUNT, 100_000_000)

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        if not PRECISION_FORMAT.fullmatch(self.precision_format):
            found = quoted(self.precision_format)
            raise self.error(f"precisionFormat is {found}; expected a width and a precision, such as 8.3.")
