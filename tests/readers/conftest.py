import pytest

from cntklite.readers.native import library as native


@pytest.fixture(params=["c", "python"])
def parser(request, monkeypatch):
    """Runs a test once with the C parsers, and once as on a machine where they could not be built."""
    assert native.parser_library()
    if request.param == "python":
        monkeypatch.setattr(native, "parser_library", lambda: None)
