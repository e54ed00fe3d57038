"""Links resolve, and the reference pages leave nothing out."""

import re
from pathlib import Path

import pytest
import typer

from allocator.cli.main import app
from allocator.cli.remote.apply import read_wanted
from allocator.core.definition import Definition
from allocator.service.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("deploy/**/*.md")])


def text_of(name):
    return (ROOT / "docs" / name).read_text()


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?![a-z]+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not resolves(link)] == []


def test_the_cli_page_names_every_command_and_option():
    page, missing = text_of("cli.md"), []
    common = page[: page.index("\n## Commands")]
    for name, command in commands(typer.main.get_command(app)):
        row = re.search(rf"(?m)^\| `{name}[ `].*$", page)
        options = [word for one in command.params for word in one.opts if word.startswith("--")]
        missing += [
            f"{name} {one}" for one in options if row and not re.search(rf"{one}(?![\w-])", row[0] + common)
        ]
        missing += [name] * (not row)
    assert missing == []


def test_the_settings_page_names_every_setting_and_no_other():
    named = set(re.findall(r"(?m)^\| `ALLOCATOR_(\w+)`", text_of("settings.md")))
    assert named == {name.upper() for name in Settings.model_fields} | {"URL"}


def test_the_definitions_page_names_every_field():
    schema, page = Definition.model_json_schema(), text_of("definitions.md")
    conditions = schema["$defs"].pop("Tests")["properties"]
    table = page[page.index("### Conditions") : page.index("## Editing")]
    assert [name for name in conditions if not re.search(rf"[`{{ ]{name}[`:]", table)] == []
    fields = [name for part in (schema, *schema["$defs"].values()) for name in part["properties"]]
    assert [name for name in fields if not re.search(rf"(?m)^\| `(\w+\.)?{name}`", page)] == []


def test_the_definitions_pages_example_is_valid(tmp_path):
    (tmp_path / "example.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", text_of("definitions.md"))[1])
    assert read_wanted(tmp_path / "example.yaml", None).definition.control == "green"
