"""Programs that follow a released manual keep working: its own pages run on this dsh."""

import pytest

from tests.docs.test_cookbook import follow
from tests.support.installing import use_installed

FIRST_PAGES = ["adding-a-tool", "adding-an-llm-adapter", "writing-a-policy"]
PAGES = {"0.1.0": FIRST_PAGES, "0.2.0": [*FIRST_PAGES, "adding-a-memory", "adding-a-package"]}


@pytest.mark.parametrize(("release", "page"), [(x, page) for x in PAGES for page in PAGES[x]])
def test_a_page_of_the_released_cookbook(page, dsh, built, released_source):
    use_installed(dsh, built, "pytest")
    dsh.use_real_index()
    follow((released_source / f"docs/cookbook/{page}.md").read_text("utf-8"), dsh, released_source)
