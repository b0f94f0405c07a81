"""What CNTK's own LMSequenceReader and LUSequenceReader gave."""

import numpy as np
import pytest

from cntklite import CntkError
from tests.readers.recorded import assert_as_recorded, read_case, recorded_extents
from tests.support import SHARED, needs_shared, shared_json

CASES = [
    pytest.param(folder, case, id=f"{folder}-{case['id']}")
    for folder in ("lm", "lu")
    for case in shared_json(f"golden/{folder}/config_cases.json", {"cases": []})["cases"]
]
ERRORS = {
    "minibatch_too_small": "minibatchSize is 3, but 'text.txt' has a sentence of 5 words",
    "file_bad_tag": "bad_tag.txt, line 2: 'B-x' is not in 'tags.txt'",
}


def samples(minibatches):
    rows = [np.hstack([each["streams"]["features"], each["streams"]["labels"]]) for each in minibatches]
    return sorted(np.vstack(rows).tolist())


@needs_shared
@pytest.mark.parametrize(("folder", "case"), CASES)
def test_minibatches(folder, case, monkeypatch):
    monkeypatch.chdir(SHARED / "golden" / folder)
    if case["result"]["status"] == "error":
        with pytest.raises(CntkError, match=ERRORS[case["id"]]):
            read_case(case)
        return
    found, expected = read_case(case), case["result"]["minibatches"]
    if case["id"] == "file_unterminated":  # whose last line CNTK loses
        assert found[0]["streams"]["features"].argmax(axis=1).tolist() == [0, 3, 1]
    elif "std::shuffle" in case.get("caveat", ""):
        assert sorted(each["sequences"] for each in found) == sorted(map(recorded_extents, expected))
        assert samples(found) == samples(expected)
    else:
        assert_as_recorded(found, case)
