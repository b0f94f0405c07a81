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


_WINDOWS = _array("windows", 3, " ".join(SlidingWindow._fields))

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
