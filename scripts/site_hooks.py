"""MkDocs hooks that put the repository's top-level pages on the site, and make their links work in both places."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
TOP_PAGES = "README.md", "CHANGELOG.md", "CONTRIBUTING.md"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path in *(ROOT / name for name in (*TOP_PAGES, "LICENSE")), *ROOT.glob("examples/*.*"):
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """On the site, `docs/` and the top of the repository are one folder."""
    if page.file.src_uri in TOP_PAGES:
        return markdown.replace("](docs/", "](")
    depth = page.file.src_uri.count("/")
    return re.sub(rf"\]\((?:\.\./){{{depth + 1}}}", "](" + "../" * depth, markdown)
