"""The card and the driver decide between the libraries of CUDA 12 and 13. All of them are mocks."""

from types import SimpleNamespace

import pytest

from cntklite.backends.cuda import libraries
from cntklite.backends.cuda.libraries import UnavailableError


def newest_cuda(capability, driver_version):
    card = SimpleNamespace(compute_capability=lambda: capability, name=lambda: "Tesla")
    return libraries.newest_cuda(SimpleNamespace(get_driver_version=lambda: driver_version), card)


@pytest.mark.parametrize(
    ("capability", "driver", "release"),
    [((6, 0), 12000, 12), ((7, 0), 13000, 12), ((7, 5), 13000, 13), ((9, 0), 12090, 12), ((12, 0), 14010, 13)],
)
def test_the_release_fits_both_card_and_driver(capability, driver, release):
    assert newest_cuda(capability, driver) == release


@pytest.mark.parametrize(
    ("capability", "driver", "message"),
    [((3, 7), 11040, "the Tesla has compute capability 3.7, and 6.0"), ((7, 0), 11040, "for CUDA 11.4, and 12.0")],
)
def test_what_is_too_old_is_named(capability, driver, message):
    with pytest.raises(UnavailableError, match=message):
        newest_cuda(capability, driver)


@pytest.fixture
def find(monkeypatch):
    """Returns a function that gives the path of the library that is chosen, where `newest` is what pathfinder finds."""

    def find_beside(newest, cuda):
        monkeypatch.setattr(libraries, "_newest", lambda _: newest)
        return libraries.find("example", "Example", {}, cuda)

    monkeypatch.setitem(libraries._PACKAGES, "example", "example")
    monkeypatch.setattr(libraries, "bind", lambda path, _: path)
    return find_beside


def test_the_wheel_of_cuda_12_is_found_beside_cuda_13(find, tmp_path, monkeypatch):
    record, library = tmp_path / "example_cu12-12.9.dist-info" / "RECORD", tmp_path / "libexample.so.12"
    record.parent.mkdir()
    record.write_text(f"{library.name},,\n")
    library.touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert [find("/lib/libexample.so.13", cuda) for cuda in (12, 13)] == [str(library), "/lib/libexample.so.13"]


@pytest.mark.parametrize("cuda", [12, 13])
def test_a_toolkit_of_cuda_12_serves_every_card(find, cuda):
    assert find("/opt/13/libexample.so.12.13.1", cuda) == "/opt/13/libexample.so.12.13.1"


@pytest.mark.parametrize(
    ("newest", "cuda", "message"),
    [
        ("/lib/libexample.so.13.0.88", 12, "too old for the Example of CUDA 13 .`pip install 'example-cu12'`"),
        ("C:/bin/example64_130_0.dll", 12, "too old for the Example of CUDA 13"),
        (None, 12, "not installed .`pip install 'example-cu12'`"),
        (None, 13, r"not installed .`pip install 'example==13\.\*'`"),
    ],
)
def test_a_missing_library_comes_with_its_command(find, newest, cuda, message):
    with pytest.raises(UnavailableError, match=message):
        find(newest, cuda)
