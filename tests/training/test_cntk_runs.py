"""Whole trainings give the figures that were recorded from CNTK. These need nothing outside the repository."""

import json
import shutil

import pytest

import cntklite
from tests.support import DATA, DEVICES

RUNS = DATA / "cntk-runs"
RECORDED = json.loads((RUNS / "layers.json").read_text())


def criteria(config, *options):
    shutil.copytree(RUNS, "runs")
    (training,) = cntklite.run("currentDirectory=runs", f"configFile={config}", *options)
    return [next(iter(epoch.training.values())).mean for epoch in training.epochs]


@DEVICES
@pytest.mark.parametrize("network", RECORDED)
def test_every_epoch_has_the_criterion_of_cntks_library(network, device):
    found = criteria("layers.cntk", f"network={network}", f"deviceId={device}")
    assert found == pytest.approx(RECORDED[network], rel=1e-5)


@DEVICES
@pytest.mark.parametrize(("config", "logged"), [("shuffled.cntk", "0.92036"), ("quantized.cntk", "0.93041")])
def test_the_last_epoch_has_the_digits_that_cntks_command_logs(config, logged, device):
    assert str(criteria(config, f"deviceId={device}")[-1]).startswith(logged)
