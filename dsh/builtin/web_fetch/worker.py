"""A script that converts HTML to Markdown. Its arguments are the directories to import from.

In a process of its own, the conversion can be stopped, and its libraries pin no plugin.
"""

import json
import re
import signal
import sys
from urllib.parse import urljoin

_UNSEEN = "script, style, template, svg, title, [hidden]"


def markdown(html: str, url: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(html, "html.parser")
    title = " ".join(soup.title.get_text().split()) if soup.title and not soup.h1 else ""
    if base := soup.select_one("base[href]"):
        url = _absolute(url, str(base["href"])) or url
    for tag in soup.select(_UNSEEN):
        tag.extract()
    for attribute in ("href", "src"):
        for tag in soup.select(f"[{attribute}]"):
            tag[attribute] = _absolute(url, str(tag[attribute]))
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", escape_underscores=False, table_infer_header=True
    )
    try:
        text = converter.convert_soup(soup)
    except RecursionError:  # the parser nests tags that are never closed
        text = soup.get_text("\n", strip=True)
    return f"# {title}\n\n" * bool(title) + text.strip()


def _absolute(base: str, link: str) -> str:
    """Return a link's full address, or nothing for a broken one, a script or inline data."""
    try:
        whole = urljoin(base, link.strip())
    except ValueError:
        return ""
    return "" if re.match(r"(?i)data:|javascript:", whole) else whole.replace(" ", "%20")


if __name__ == "__main__":
    sys.path += sys.argv[1:]
    request = json.load(sys.stdin)
    # The kernel ends this process at the deadline, even if dsh is gone by then.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(request["seconds"])
    sys.stdout.buffer.write(markdown(request["html"], request["url"]).encode(errors="replace"))
