"""The options of the commands that read an analyst's files."""

from typing import Annotated, Any, Literal

from typer import Option

_READING = "Reading the file"


def column(text: str, panel: str | None = None) -> Any:
    return Option(metavar="COL", help=text, show_default=False, rich_help_panel=panel)


Encoding = Annotated[
    str, Option(help="A CSV's encoding, such as cp1252 or utf-16.", rich_help_panel=_READING)
]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    Option(help="The decimal mark, where 1,234 or 1.234 could be read two ways.", rich_help_panel=_READING),
]
Missing = Annotated[
    Literal["refuse", "zero", "drop"],
    Option(help="For a blank cell: stop, count it as 0, or leave its row out.", rich_help_panel=_READING),
]
Sheet = Annotated[
    str | None,
    Option(metavar="NAME", help="A workbook's sheet, if several have the columns.", rich_help_panel=_READING),
]
Totals = Annotated[
    Literal["drop", "keep"],
    Option(help="For a row that is the sum of others: leave it out, or count it.", rich_help_panel=_READING),
]
