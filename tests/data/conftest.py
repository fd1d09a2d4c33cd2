from functools import partial

import pytest

from hkd.errors import HkdError
from tests.support.ingested import Ingested


@pytest.fixture
def read(tmp_path):
    return partial(Ingested, tmp_path)


@pytest.fixture
def refusal(read):
    def refusal(source, **options):
        with pytest.raises(HkdError) as caught:
            read(source, **options)
        return caught.value

    return refusal
