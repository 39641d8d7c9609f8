"""MkDocs hooks: pages from outside docs/, and TeX as MathML, which needs no script or font."""

import ast
import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
EXAMPLES = """# Examples

Each is a script in `examples/`. Run one with `python examples/NAME.py`: it writes `NAME.png` where
you are.
"""


def _section(script: Path) -> str:
    """An example, whose docstring is a title and then a description."""
    source = script.read_text("utf-8")
    title, _, description = ast.get_docstring(ast.parse(source)).partition("\n\n")
    code = source.split('"""', 2)[2].strip()
    return (
        f"## {title} {{#{script.stem}}}\n\n{description}\n\n"
        f"![{title}](figures/{script.stem}.png)\n\n"
        f'```python title="examples/{script.name}"\n{code}\n```\n'
    )


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {page.name: page.read_text("utf-8") for page in ROOT.glob("*.md")}
    scripts = sorted(ROOT.glob("examples/*.py"))
    pages["examples.md"] = "\n".join([EXAMPLES, *map(_section, scripts)])
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Links are written for the repository. On the site, docs/ and the root are one folder."""
    markdown = re.sub(r"\]\((?:\.\./)?examples/(\w+)\.py\)", r"](examples.md#\1)", markdown)
    markdown = re.sub(r"\]\((?:\.\./)?examples/?\)", "](examples.md)", markdown)
    return re.sub(r"\]\((?:docs/|\.\./(?=[A-Z]+\.md))", "](", markdown)


def on_page_content(content: str, **_: object) -> str:
    def mathml(match: re.Match[str]) -> str:
        tag, tex = match[1], html.unescape(match[2])
        maths = convert(tex, display="block" if tag == "div" else "inline")
        return f'<{tag} class="arithmatex">{maths}</{tag}>'

    pattern = r'<(div|span) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>'
    return re.sub(pattern, mathml, content, flags=re.S)
