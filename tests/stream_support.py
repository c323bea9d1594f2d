"""Streams of any schema, and what their tables hold."""

from transom.entities import DirectSchemas, IngestionConfig, IngestionDestination, SchemaConfig, StreamBackfillSource

NAME, TABLE = "main.shop.clicks", "main.shop.landed"
REJECTS = f"{TABLE}_rejects"

STRING, NUMBER, INTEGER = {"type": "string"}, {"type": "number"}, {"type": "integer"}
TIME, DATE = {"type": "string", "format": "date-time"}, {"type": "string", "format": "date"}


def record_of(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


EVENT = record_of(id=INTEGER, x=NUMBER)


def create(fe, value=EVENT, key=None, *, name=NAME, table=TABLE, unique=None, history=None, **kafka):
    schemas = DirectSchemas(SchemaConfig(value), key and SchemaConfig(key))
    ingestion = IngestionConfig(IngestionDestination(table), history and StreamBackfillSource(history), unique)
    return fe.create_stream(name=name, schema_config=schemas, ingestion_config=ingestion, **kafka)


def push(fe, *values):
    result = fe.push(stream=NAME, records=[{"value": value} for value in values])
    return result.accepted, result.rejected, result.duplicates


def push_ids(fe, *numbers):
    return push(fe, *({"id": number} for number in numbers))


def rows(fe, table=TABLE):
    return fe.read_table(table).to_arrow().to_pylist()


def values(fe):
    return [row["value"] for row in rows(fe)]


def ids(fe):
    return sorted(value["id"] for value in values(fe))
