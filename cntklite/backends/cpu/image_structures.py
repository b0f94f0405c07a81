"""The structures that Python fills for the C kernels of convolutions."""

from cntklite.backends.shared.structures import Structure

_EXTENTS = " ".join(f"extents[{k}].{member}" for k in range(3) for member in ("size", "first", "staged"))

CONVOLUTION_PASS = Structure("convolution.c", "Pass", "pixel_count sources targets term_count terms")
WINOGRAD_PATCHES = Structure(
    "winograd.h", "Patches", "count patches cell_pitch row_pitch channels width source_pitch panel_pitch"
)
CONVOLUTION_PLAN = Structure(
    "convolution.c",
    "Plan",
    f"""{_EXTENTS} channels pitch staged_size band_step bands band_pixels image_pixels
    block_frames groups group_channels group_columns panel_width panel_size is_depthwise term_count terms column_weights
    group_weights pass_count passes patches is_direct target_pitch has_bias rectifies most_parts panel_rows common_size
    share_size points_offset products_offset waiting_offset scratch epilogue""",
)
