"""The rewrites that stand between what the nodes record and what a backend runs. This lists all of them.

While a Program is recorded:

- `Program.once` gives the same tensor to all who ask for the same computation.
- `Program.apply` drops a multiplication by the constant 1, with which every gradient starts.
- `Program.apply`, `ops.join` and `ops.reduce` keep the order in which an image's dimensions are stored, so that
  images are not transposed between layers. `Buffer.propagates_layout` marks such buffers.
- `ops.matmul` and `ops.argmax` read the parts of a sparse tensor, and `routing.selected` moves those parts.
- `ops.argmax` of a one-hot vector is the index that it was made from.
- `ops.add_up` adds the gradients of slices piece by piece, without the zeros around them.
- `image_ops.where_positive` and `ops.reduce` work out the gradients of a ReLU and a bias before a max pooling from the
  maxima alone. `Buffer.unpooled` leads them there.

On a copy of the Program, where it is needed:

- `carrying.with_carried_state` makes each look into the past of a truncated sequence read its slot's history.
- `Program.part_for` cuts out the part that computes the inputs of a host step, and `zeros.without_products_by_zero`
  drops from that part what is multiplied by 0. `network.stages` does both.

When a backend compiles it, in this order (see `backends.base.Executable`):

1. `schedule.schedule` drops the instructions whose results nothing needs, and wraps each cycle in a Loop.
2. `fusion.fuse` merges maps with each other and into the products before them, and moves cheap maps into loops.
3. `schedule.hoist_updates` moves each write of state as early as it can go.
4. `pool.MatrixPool` lays temporaries with disjoint lifetimes over each other.

Within a backend:

- `backends.cpu.convolution` applies a bias and a ReLU in registers, and uses Winograd's method for 3 x 3 kernels.
- `backends.cpu.maps` does the three formulas of a step with momentum in one pass.
- `fixed.FixedWork` finds the instructions that depend on parameters alone. `backends.cpu.reuse` keeps their results,
  and the weights that kernels pack, for as long as those parameters stay the same.
- `backends.cpu.loops` merges a loop's product with its input's product and its cell, and has shifts copy nothing.
- `backends.shared.geometry.collapse` merges the dimensions that all of a map's operands walk as one.

`training.learners.sparse_gradients` also records an embedding's update for just the columns that a minibatch names.
"""
