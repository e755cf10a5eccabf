"""Writes the `calls` table as Parquet: one typed row a call, a batch at a time."""

import json
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import IO, Any

from wiretape.core.batching import batched
from wiretape.core.errors import WiretapeError
from wiretape.core.installation import extra_install_command
from wiretape.db.migrations import ColumnDescription, public_tables
from wiretape.privacy.text import mask_text

ROWS_PER_GROUP = 10_000


def write_parquet(rows: Iterable[dict[str, Any]], file: IO[bytes]) -> None:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise WiretapeError(f"Parquet needs pyarrow: {extra_install_command('parquet')}") from None

    (columns,) = (table.columns for table in public_tables() if table.name == "calls")
    schema = pyarrow.schema([(column.name, _arrow_type(pyarrow, column)) for column in columns])
    with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batched(rows, ROWS_PER_GROUP):
            writer.write_table(pyarrow.table({name: _values(batch, name) for name in schema.names}, schema))


def _arrow_type(pyarrow: Any, column: ColumnDescription) -> Any:
    match column.name:
        case "started_at":
            return pyarrow.timestamp("us", "UTC")
        case "failed" | "streamed" | "side_call":
            return pyarrow.bool_()
        case "marks" | "warnings":
            return pyarrow.list_(pyarrow.string())
        case "tags":
            return pyarrow.map_(pyarrow.string(), pyarrow.string())
    return {"INTEGER": pyarrow.int64(), "REAL": pyarrow.float64(), "TEXT": pyarrow.string()}[column.type]


def _values(batch: tuple[dict[str, Any], ...], name: str) -> list[Any]:
    values = [row[name] for row in batch]
    if convert := _CONVERSIONS.get(name):
        # Most values repeat, so each is converted once.
        converted = {value: convert(value) for value in set(values) - {None}}
        return [converted.get(value) for value in values]
    return values


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "started_at": datetime.fromisoformat,
    "failed": bool,
    "streamed": bool,
    "side_call": bool,
    "marks": json.loads,
    "warnings": json.loads,
    "tags": lambda tags: json.loads(mask_text(tags)),
    "reason": mask_text,
}
