"""Delimited text with numbers, as tools and spreadsheets write it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from odonet_ros import limits
from odonet_ros.errors import InputError

_DELIMITERS = ",;\t "  # in order of preference
_SAMPLE_LINES, _SAMPLE_LINE_LENGTH, _EXCERPT_LENGTH = 100, 2000, 80
_PADDING = ' \t";'
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan", re.IGNORECASE)

csv.field_size_limit(limits.MAX_ANNOTATION_BYTES)  # Label Studio writes a whole track in one cell


class Row(NamedTuple):
    line_number: int
    cells: list[str]


class Table:
    """A UTF-8 table with one delimiter, whose rows are parsed on demand."""

    def __init__(self, path: Path, content: bytes) -> None:
        self._path = path
        try:
            self._text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        self._content = content
        line_count = max(content.count(b"\n"), content.count(b"\r"))
        limits.check_row_count(path, line_count)
        self._delimiter = self._detect_delimiter()
        self._reject_digit_grouping()

    def iter_rows(self) -> Iterator[Row]:
        """Yield each row that has a cell. Only trailing empty cells are dropped."""
        lines = self._iter_lines()
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        line_number = 1
        try:
            for cells in reader:
                limits.check_row_count(self._path, len(cells), "columns")
                cells = [cell.strip(_PADDING) for cell in cells]
                while cells and not cells[-1]:
                    cells.pop()
                if len(cells) == 1:  # a spreadsheet's single column, or a line edited by hand
                    cells = cells[0].split("," if "," in cells[0] else None)
                if cells:
                    yield Row(line_number, cells)
                line_number = reader.line_num + 1
        except csv.Error as error:
            raise self.create_error(line_number, f"valid CSV ({error})") from None

    def parse_numbers(self, line_number: int, cells: list[str]) -> list[float]:
        """Convert the non-empty `cells`, which may have decimal commas."""
        try:
            return [float(cell.replace(",", ".")) for cell in cells if cell]
        except ValueError:
            raise self.create_error(line_number, "numbers") from None

    def create_error(self, line_number: int, expected: str) -> InputError:
        """Return an error that quotes the line as it is in the file."""
        line = next(islice(self._iter_lines(), line_number - 1, None), "")
        excerpt = line.rstrip("\r\n")[:_EXCERPT_LENGTH]
        return InputError(f"{self._path}, line {line_number}: expected {expected}; got {excerpt!r}")

    def _iter_lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig")

    def _detect_delimiter(self) -> str:
        """Return the one that isolates the most numbers. `csv.Sniffer` fails on decimal commas."""
        lines = (line[:_SAMPLE_LINE_LENGTH] for line in self._iter_lines() if len(line) > 3)
        sample = [line.replace("\0", "") for line in islice(lines, _SAMPLE_LINES)]

        if sample and (between_quotes := re.match(r'"[^"]*"([,;\t ])"', sample[0])):
            return between_quotes[1]  # text in the cells may have more numbers than the table

        def score_delimiter(delimiter: str) -> int:
            rows = (next(csv.reader([line], delimiter=delimiter)) for line in sample)
            return sum(count_numbers(cells) for cells in rows if len(cells) > 1)

        return max(_DELIMITERS, key=score_delimiter)

    def _reject_digit_grouping(self) -> None:
        """The cell 1.200 may mean 1200 if the file also has 1,5, or no other decimal number."""

        def find_cell(number: str) -> re.Match[str] | None:
            if self._delimiter == "," and "," in number:  # only quotes make this one cell
                return re.search(f'"(-?{number})"', self._text)
            edge = rf"{self._delimiter}\r\n"
            return re.search(rf'(?<![^{edge}])"? ?(-?{number})"? ?(?![^{edge}])', self._text)

        markers = '"' if self._delimiter == "," else ",;"
        if not any(marker in self._text for marker in markers):
            return  # the only separator is a decimal point
        for separator, other in ((",", r"\."), (r"\.", ",")):
            if not (grouped := find_cell(rf"[1-9]\d?\d?{separator}\d\d\d")):
                continue
            coordinate = rf"(?:1[0-6]|[1-9]){separator}\d\d\d\b"  # up to MAX_IMAGE_SIDE_PX
            if find_cell(rf"\d+{other}\d+") or (
                (separator == "," or self._delimiter == ";")
                and not find_cell(rf"(?!{coordinate})\d+{separator}\d+")
            ):
                raise InputError(
                    f"{self._path}: {grouped[1]} is ambiguous; save it without digit grouping"
                )


def count_numbers(cells: list[str]) -> int:
    """Return how many of `cells` are numbers."""
    return sum(bool(_NUMBER_PATTERN.fullmatch(cell.strip(_PADDING))) for cell in cells)


def is_header(row: Row) -> bool:
    """Return whether a row before the first data row is a title or has column names."""
    number_count = count_numbers(row.cells)
    return number_count < 4 and 2 * number_count <= sum(map(bool, row.cells))


def read_rows(path: Path) -> list[list[float]]:
    """Return the numbers on each line, omitting headers and empty lines."""
    table = Table(path, limits.read_file(path, limits.MAX_ANNOTATION_BYTES))
    return [table.parse_numbers(*row) for row in dropwhile(is_header, table.iter_rows())]
