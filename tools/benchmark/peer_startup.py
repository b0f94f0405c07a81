"""The cntklite contender of `startup`. Its process is prepared as the command's is, and imports as much."""

from cntklite.cli import starting_up

with starting_up():
    import peer_cntklite

peer_cntklite.startup("startup")
