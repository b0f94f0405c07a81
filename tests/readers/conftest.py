import pytest

from cntklite.readers.text import text_file as text


@pytest.fixture(params=["c", "python"])
def parser(request, monkeypatch):
    """Runs a test once with the C parsers, and once as on a machine where they could not be built."""
    assert text.parser_library()
    if request.param == "python":
        monkeypatch.setattr(text, "parser_library", lambda: None)
