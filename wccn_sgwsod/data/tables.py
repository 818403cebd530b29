"""Tags from a CSV, TSV or Excel table: a row per tag, several tags in a cell, or a 0/1 column per class."""

import csv
import io
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import openpyxl

from ..errors import InputError
from ..fileio.reading import DAMAGE, read_text
from ..limits import TABLE_FILE, WORKBOOK
from .names import NameIndex, fold, without_suffix

_SEPARATORS = ",;\t|"
_BETWEEN_TAGS = re.compile(r"[,;|\n]")
_IMAGE_HEADER = re.compile(r"(image|img|file|photo|picture)s?(file)?(name|path|id)?|name|path|id")
_LABEL_HEADER = re.compile(r"(label|tag|class|classe|category|categorie|keyword|object|specie)s?(names?)?\d*")
_PRESENT = frozenset({"1", "true", "yes", "y", "x"})
_ABSENT = frozenset({"", "0", "false", "no", "n"})
_ZERO_OR_ONE = re.compile(r"^([01])([.,]0*)?(e[+-]?0+)?$")  # as 1.00, 0,0 or NumPy's 1.0e+00
_ROWS_SEARCHED = 200  # for the header, the separator and the column of image names


class Row(NamedTuple):
    number: int  # as an editor or a spreadsheet shows it
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def mark(self, column: int) -> str:
        """A cell as it compares with those that mean present or absent."""
        return _ZERO_OR_ONE.sub(r"\1", fold(self.cell(column)))


def read_table(path: Path, images: NameIndex) -> tuple[dict[str, set[str]], list[str]]:
    """The tags of each image that the table lists, and a message for each row that cannot be used."""
    readings = _read_sheets(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _read_separated(path, images)
    usable = [rows for rows in readings if _image_hits(rows, images)]
    if len(usable) > 1:
        raise InputError(f"{path} has {len(usable)} sheets that name images; keep the tags on one")
    if not usable:
        raise InputError(f"{path} has no usable row: none names an image in the image folder. It needs `image,label`")
    try:
        tags, faults = _read_rows(usable[0], images)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return tags, [f"{path}: {fault}" for fault in faults]


def _read_sheets(path: Path) -> list[list[Row]]:
    try:
        content = io.BytesIO(TABLE_FILE.read(path))
        WORKBOOK.check(sum(part.file_size for part in zipfile.ZipFile(content).infolist()), path)
        workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
        sheets = []
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some programs record them wrongly
            rows = (["" if value is None else str(value).strip() for value in row] for row in sheet.values)
            sheets.append([Row(number, cells) for number, cells in enumerate(rows, start=1) if any(cells)])
        return sheets
    except (zipfile.BadZipFile, SyntaxError, *DAMAGE) as error:
        raise InputError(f"{path} is not a readable Excel workbook: {error}") from error


def _read_separated(path: Path, images: NameIndex) -> list[list[Row]]:
    """The separator is the one under which most rows name an image."""
    text = read_text(path)
    readings = {separator: _split(text, separator, strict=False, path=path) for separator in _SEPARATORS}

    def merit(separator: str) -> tuple[int, int]:
        rows = readings[separator][:_ROWS_SEARCHED]
        return max(_image_hits(rows, images).values(), default=0), sum(len(row.cells) > 1 for row in rows)

    return [_split(text, max(_SEPARATORS, key=merit), strict=True, path=path)]


def _split(text: str, separator: str, strict: bool, path: Path) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, number = [], 1
    try:
        for cells in reader:
            if strict and any("\n" in cell and separator in cell.partition("\n")[2] for cell in cells):
                raise csv.Error("a quotation mark is not closed, so the rows below run into this one")
            rows.append(Row(number, [cell.strip() for cell in cells]))
            number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}: row {number}: {error}") from error
    return [row for row in rows if any(row.cells)]


def _image_hits(rows: list[Row], images: NameIndex) -> Counter[int]:
    """For each column, how many different images its first cells name."""
    cells = {(column, cell) for row in rows[:_ROWS_SEARCHED] for column, cell in enumerate(row.cells) if cell}
    return Counter(column for column, cell in sorted(cells) if images.candidates(cell))


def _is_header(pattern: re.Pattern, cell: str) -> bool:
    return bool(pattern.fullmatch(re.sub(r"[\W_]", "", fold(cell))))


def _find_image_column(rows: list[Row], images: NameIndex) -> int:
    """Row numbers or numeric labels may match images called 1.jpg, so a header or an extension counts first."""
    hits = _image_hits(rows, images)

    def merit(column: int) -> tuple[bool, bool, bool, int]:
        cells = [row.cell(column) for row in rows[:_ROWS_SEARCHED]]
        headers = [fold(cell) for cell in cells if _is_header(_IMAGE_HEADER, cell)]
        has_suffix = any(without_suffix(cell) != cell for cell in cells)
        return has_suffix, bool(set(headers) - {"id"}), bool(headers), hits[column]

    return max(hits, key=merit)


def _split_header(rows: list[Row], image_column: int, images: NameIndex) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows of data. Any title above the header is dropped."""
    first = next(index for index, row in enumerate(rows) if images.candidates(row.cell(image_column)))
    for index, row in reversed(list(enumerate(rows[: max(first, 1)]))):
        name = row.cell(image_column)
        if _is_header(_IMAGE_HEADER, name) and name == without_suffix(name):
            return row, rows[index + 1 :]
    for index, row in enumerate(rows[:first]):
        name = row.cell(image_column)
        if name != without_suffix(name):  # data, about a missing file
            return None, rows[index:]
        if sum(map(bool, row.cells)) > 1:
            return row, rows[index + 1 :]
    return None, rows[first:]


def _split_tags(cell: str) -> list[str]:
    if cell.startswith("[") and cell.endswith("]"):  # a list, as pandas saves it
        return [tag.strip(" '\"") for tag in cell[1:-1].split(",")]
    return _BETWEEN_TAGS.split(cell)


def _tag_reader(header: Row | None, rows: list[Row], image_column: int) -> Callable[[Row], list[str]]:
    """Decide from the header which cells of a row hold tags, and how."""

    def tags_in(columns: list[int]) -> Callable[[Row], list[str]]:
        return lambda row: [tag for column in columns for tag in _split_tags(row.cell(column))]

    def values(column: int) -> set[str]:
        return {row.mark(column) for row in rows}

    if header is None:
        others = [column for column in range(max(len(row.cells) for row in rows)) if column != image_column]
        if any(values(column) - {""} and values(column) <= _PRESENT | _ABSENT for column in others):
            raise InputError("columns of 0 and 1 need a header row that names their classes")
        return tags_in(others)

    named = [column for column, name in enumerate(header.cells) if name and column != image_column]
    last = max([image_column, *named])
    for row in rows:
        if any(row.cells[last + 1 :]):
            raise InputError(f'row {row.number} has more cells than the header; quote several tags: "cat, dog"')
    if labels := [column for column in named if _is_header(_LABEL_HEADER, header.cells[column])]:
        if set().union(*map(values, labels)) - {""} == {"0", "1"}:
            raise InputError(
                f"the column {header.cells[labels[0]]!r} holds 0 and 1, which may be two classes or mean absent and "
                "present; write the classes' names there, or name the column after the one class"
            )
        return tags_in(labels)
    named = [column for column in named if not _is_header(_IMAGE_HEADER, header.cells[column])]
    unclear = [column for column in named if not values(column) <= _PRESENT | _ABSENT]
    if not unclear:
        return lambda row: [header.cells[column] for column in named if row.mark(column) in _PRESENT]
    if len(named) == 1 and not {"0", "1"} <= values(named[0]):
        return tags_in(named)
    odd = next(row for row in rows if row.mark(unclear[0]) not in _PRESENT | _ABSENT)
    raise InputError(
        f"cannot tell which columns hold the tags: none is named `label`, and in row {odd.number} the column "
        f"{header.cells[unclear[0]]!r} holds {odd.cell(unclear[0])!r}, not 0 or 1. Rename or remove it"
    )


def _read_rows(rows: list[Row], images: NameIndex) -> tuple[dict[str, set[str]], list[str]]:
    image_column = _find_image_column(rows, images)
    header, rows = _split_header(rows, image_column, images)
    rows = [row for row in rows if header is None or row.cells != header.cells]  # joined files repeat the header
    tags_of = _tag_reader(header, rows, image_column)
    tags: defaultdict[str, set[str]] = defaultdict(set)
    faults = []
    for row in rows:
        try:
            if not row.cell(image_column):
                raise InputError("it names no image")
            tags[images.find(row.cell(image_column))].update(tag.strip() for tag in tags_of(row) if tag.strip())
        except InputError as error:
            faults.append(f"row {row.number}: {error}")
    faults = faults or images.find_each(dict.fromkeys(row.cell(image_column) for row in rows))[1]
    return dict(tags), faults
