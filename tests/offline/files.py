"""Making the tests' files, and reading their reports."""

import io
import zipfile
from xml.sax.saxutils import escape

BY_VARIANT = "--variant variant --users users --conversions bought"

_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def totals(result, metric=0):
    return [(row["key"], row["users"], row["total"]) for row in result["metrics"][metric]["variants"]]


def effect(result, metric=0):
    return result["metrics"][metric]["variants"][1]["effect"]


def notes(result):
    return " ".join(result["notes"])


def workbook(**sheets):
    """The least that an .xlsx file can be."""

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f'<c t="b"><v>{value:d}</v></c>' if isinstance(value, bool) else f"<c><v>{value}</v></c>"

    def relationships(kind, targets):
        links = (
            f'<Relationship Id="{key}" Type="{_OFFICE}/{kind}" Target="{to}"/>' for key, to in targets.items()
        )
        return f"<Relationships>{''.join(links)}</Relationships>"

    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as book:
        book.writestr("_rels/.rels", relationships("officeDocument", {"book": "xl/workbook.xml"}))
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{_OFFICE}"><sheets>{listed}</sheets></workbook>'
        )
        targets = {name: f"worksheets/{name}.xml" for name in sheets}
        book.writestr("xl/_rels/workbook.xml.rels", relationships("worksheet", targets))
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(f"xl/{targets[name]}", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
    return content.getvalue()
