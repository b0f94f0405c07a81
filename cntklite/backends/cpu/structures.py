"""The structures that make up a tape."""

from cntklite.backends.shared.structures import Structure

RUN = Structure("kernels.h", "Run", "instructions instruction_count bindings frames threads")
INSTRUCTION = Structure("kernels.h", "Instruction", "kernel axis operand_count operands settings")
OPERAND = Structure("kernels.h", "Operand", "buffer offset frame_stride")
PREPARED = Structure("kernels.h", "Prepared", "data is_filled")
MAP_STEP = Structure("map.h", "Step", "run target source[0] source[1] source[2]")
MAP = Structure(
    "map.h",
    "Map",
    "operand_count output_count register_count scalar_count step_count steps rank frame_dimension sizes strides",
)
