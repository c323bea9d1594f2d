"""Writes Delta logs by hand, for what Spark can write and the `deltalake` package cannot."""

import base64
import json
import struct
import uuid

import pyarrow.parquet as pq

BASE85_TO_Z85 = bytes.maketrans(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)


def field(name, kind, metadata=None):
    return {"name": name, "type": kind, "nullable": True, "metadata": metadata or {}}


def protocol(*features):
    names = list(features)
    return {
        "protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": names, "writerFeatures": names}
    }


def delete_rows(add, positions):
    """The actions that hide rows of an added file behind an inline deletion vector."""
    # The format's magic number, then one 32-bit Roaring bitmap made of one array container.
    count = len(positions)
    bitmap = struct.pack(f"<IQIIIHHI{count}H", 1681511377, 1, 0, 12346, 1, 0, count - 1, 16, *positions)
    vector = {
        "storageType": "i",
        "pathOrInlineDv": base64.b85encode(bitmap, pad=True).translate(BASE85_TO_Z85).decode(),
        "sizeInBytes": len(bitmap),
        "cardinality": count,
    }
    return {"remove": {"path": add["add"]["path"], "dataChange": True}}, {
        "add": add["add"] | {"deletionVector": vector}
    }


class HandmadeTable:
    def __init__(self, path):
        self.path = path
        self._id = str(uuid.uuid4())
        self._log = path / "_delta_log"
        self._log.mkdir(parents=True)

    def metadata(self, fields, configuration=None):
        return {
            "metaData": {
                "id": self._id,
                "format": {"provider": "parquet", "options": {}},
                "schemaString": json.dumps({"type": "struct", "fields": fields}),
                "partitionColumns": [],
                "configuration": configuration or {},
            }
        }

    def add(self, table, stats=None, **options):
        """Write a data file and return the action that adds it. `options` go to the Parquet writer."""
        file = self.path / f"{uuid.uuid4()}.parquet"
        pq.write_table(table, file, store_schema=False, **options)
        return {
            "add": {
                "path": file.name,
                "partitionValues": {},
                "size": file.stat().st_size,
                "modificationTime": 0,
                "dataChange": True,
                "stats": json.dumps({"numRecords": table.num_rows} | (stats or {})),
            }
        }

    def commit(self, *actions):
        version = len(list(self._log.glob("*.json")))
        (self._log / f"{version:020}.json").write_text("".join(json.dumps(action) + "\n" for action in actions))
