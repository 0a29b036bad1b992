import shutil

import pytest

from tests.support.site import DATA


@pytest.fixture
def golden(site):
    """The site's state folder, holding the golden log of format 1 and no index."""
    shutil.copytree(DATA / "golden" / "format-1" / "state", site.state)
    return site
