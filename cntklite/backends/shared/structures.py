"""The structures that Python fills for compiled kernels. Every field is one 64-bit word.

Python gives the values by name, and a test compares each declaration here with the one in the C and CUDA sources.
"""

from collections.abc import Mapping

from cntklite.matrix.image_ops import SlidingWindow
from cntklite.matrix.instructions import Op


class Structure:
    """A C structure's name, the source file that declares it, and its fields in their order there."""

    def __init__(self, file: str, name: str, fields: str) -> None:
        self.file, self.name, self.fields = file, name, tuple(fields.split())

    def words(self, values: Mapping[str, int]) -> list[int]:
        if len(values) != len(self.fields):
            raise TypeError(f"{self.name} has the fields {self.fields}, but was given {tuple(values)}")
        return [values[field] for field in self.fields]


def _array(name: str, length: int, members: str) -> str:
    """The fields of an array of structures, spelt as in C."""
    return " ".join(f"{name}[{index}].{member}" for index in range(length) for member in members.split())


RUN = Structure("kernels.h", "Run", "instructions instruction_count bindings frames threads")
INSTRUCTION = Structure("kernels.h", "Instruction", "kernel axis operand_count operands settings")
OPERAND = Structure("kernels.h", "Operand", "buffer offset frame_stride")
LOOP = Structure("tape.c", "Loop", "forwards body body_length")
MAP_STEP = Structure("map.h", "Step", "run target source[0] source[1] source[2]")
MAP = Structure(
    "map.h", "Map", "operand_count register_count scalar_count step_count steps rank frame_dimension sizes strides"
)
MATMUL = Structure(
    "matmul.c",
    "MatMul",
    "m n k m_is_per_frame k_is_per_frame a_row_stride a_column_stride b_row_stride b_column_stride epilogue panels",
)
CONVOLUTION_PASS = Structure("convolution.c", "Pass", "pixel_count sources targets term_count terms")
WINOGRAD_PATCHES = Structure(
    "winograd.h", "Patches", "count patches cell_pitch row_pitch channels width source_pitch panel_pitch"
)
CONVOLUTION_PLAN = Structure(
    "convolution.c",
    "Plan",
    f"""{_array("extents", 3, "size first staged")} channels pitch staged_size band_step bands band_pixels image_pixels
    block_frames groups group_channels group_columns panel_width panel_size is_depthwise term_count terms column_weights
    group_weights pass_count passes patches is_direct target_pitch has_bias rectifies most_parts panel_rows common_size
    share_size points_offset products_offset waiting_offset scratch epilogue""",
)

_WINDOWS = _array("windows", 3, " ".join(SlidingWindow._fields))
_DIVISOR = "value multiplier shift"
CUDA_CONVOLUTION = Structure(
    "convolution.cuh",
    "Convolution",
    f"""groups group_channels group_maps {_WINDOWS} depth.value depth.multiplier depth.shift
    {_array("places", 3, _DIVISOR)} {_array("taps", 3, _DIVISOR)} {_array("strides", 3, _DIVISOR)}""",
)

# The settings of each op, whose values `geometry.SETTINGS` works out. A CUDA kernel takes them as its arguments.
SETTINGS_STRUCTURES: dict[Op, Structure] = {
    op: structure
    for ops, structure in [
        ([Op.REDUCE], Structure("reduce.c", "Reduce", "kind outer length inner over_frames")),
        ([Op.LOG_SOFTMAX, Op.ARGMAX, Op.RANK, Op.GATHER], Structure("kernels.h", "Runs", "width runs")),
        ([Op.TOP_K], Structure("top_k.c", "TopK", "width runs count")),
        ([Op.SHIFT], Structure("sequences.c", "Shift", "width boundary_stride")),
        ([Op.PUT], Structure("sequences.c", "Frames", "width")),
        ([Op.EDIT_DISTANCE], Structure("edit_distance.c", "EditDistance", "squash")),
        ([Op.LAMBDA_RANK], Structure("lambda_rank.c", "LambdaRank", "with_lambdas")),
        ([Op.CTC], Structure("ctc.c", "Ctc", "classes blank delay with_posteriors")),
        ([Op.VITERBI], Structure("viterbi.c", "Viterbi", "classes")),
        ([Op.ROTATED_DOT, Op.ROTATED_SUM], Structure("rotation.c", "Rotation", "width count shift backwards")),
        ([Op.UNIFORM], Structure("random.c", "Uniform", "width has_frames")),
        ([Op.TALLY], Structure("reduce.c", "Tally", "size")),
        ([Op.ONE_HOT], Structure("sparse.c", "OneHot", "outer classes inner")),
        ([Op.DENSIFY, Op.SPARSE_ARGMAX], Structure("sparse.c", "Dense", "width")),
        ([Op.SPARSE_MATMUL, Op.SPARSE_OUTER], Structure("sparse.c", "SparseProduct", "rows height columns")),
        (
            [Op.MAX_POOL, Op.MAX_UNPOOL, Op.MEAN_POOL, Op.MEAN_UNPOOL],
            Structure("pooling.c", "Pooling", f"channels option {_WINDOWS}"),
        ),
        ([Op.MOMENTS, Op.CENTRED_SUMS], Structure("moments.c", "Moments", "channels rows")),
        ([Op.PICK, Op.REGION_UNPOOL], Structure("pooling.c", "Positions", "channels pixels places")),
        ([Op.REGION_POOL], Structure("pooling.c", "Regions", "channels width height columns rows regions")),
    ]
    for op in ops
}
