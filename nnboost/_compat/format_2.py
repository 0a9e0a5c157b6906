"""From a model file of format 2 to one of format 3."""

from typing import Any

from nnboost._compat import columns, ensembles
from nnboost._compat.plain import Arrays, Header, ensembles_of, from_json, renamed, to_json

_EXPORT_RECORDS = {
    "ExportedFunction": renamed(shares="weights"),
    "SchemaRules": renamed("MissingValueRules", n_levels="n_categories"),
}
_RECORDS = columns.RECORDS | ensembles.RECORDS | _EXPORT_RECORDS


def upgrade(header: Header, arrays: Arrays) -> None:
    """Change the file's header and arrays in place."""
    header["version"] = "0.1.0"  # which wrote formats 1 and 2
    columns.upgrade(header, arrays)
    for prefix, term in ensembles_of(header):
        term["model"] = to_json(upgrade_records(from_json(term["model"], arrays)), arrays, prefix)


def upgrade_records(value: Any) -> Any:
    """Translate the plain records in `value`, the innermost first."""
    if isinstance(value, list | tuple):
        return [upgrade_records(each) for each in value]
    if not isinstance(value, dict):
        return value
    record = {name: upgrade_records(each) for name, each in value.items()}
    return _RECORDS.get(record["kind"], dict)(record)
