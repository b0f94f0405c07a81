from pathlib import Path

import pytest

from cntklite.system import cores
from tests.support import write


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: list(range(16)))
    monkeypatch.setattr(cores, "OWN_GROUPS", Path("cgroup"))
    monkeypatch.setattr(cores, "GROUPS_FOLDER", Path("groups"))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(("value", "count"), [("3", 3), ("4,2", 4), ("99", 16), ("0", 16), ("many", 16)])
def test_omp_num_threads_caps_the_default_but_not_a_number_in_the_config(value, count, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert (cores.thread_count(0), cores.thread_count(7)) == (count, 7)


@pytest.mark.parametrize(
    ("groups", "files", "count"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "max 100000"}, 2),
        ("3:cpu,cpuacct:/host/name", {"cpu,cpuacct/cpu.cfs_quota_us": "50", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_a_containers_quota_counts_as_its_cores(groups, files, count):
    write("cgroup", groups)
    for name, text in files.items():
        write(f"groups/{name}", text)
    assert cores.thread_count(0) == count
