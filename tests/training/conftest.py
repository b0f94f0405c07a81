import pytest

from tests.training import jobs


@pytest.fixture
def data(in_scratch_folder):
    jobs.write_data()
