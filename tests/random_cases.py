"""Random sources and features. One seed replays a failure."""

import math
import random
from decimal import Decimal

import pyarrow as pa
from reference import OPERATORS, Definition, Window
from support import DAY, HOUR, MINUTE, SECOND, day

KEYS = [
    (pa.string(), ["a", "", "A", "ab", "é", "a key longer than twelve bytes"]),
    (pa.int64(), [0, -1, 2**53, 2**53 + 1, -(2**63), 2**63 - 1]),
    (pa.int32(), [0, 1, -1, 2**31 - 1]),
    (pa.int16(), [0, 256, -256, 1]),
    (pa.int8(), [0, 127, -128]),
    (pa.bool_(), [False, True]),
    (pa.decimal128(9, 2), [Decimal("0.00"), Decimal("-0.01"), Decimal("1.10"), Decimal("9999999.99")]),
    (pa.decimal128(30, 0), [Decimal(1), Decimal(2**64 + 1), Decimal(-(2**64) + 1)]),
    (pa.float64(), [0.0, -0.0, 0.1, -2.5, 1e300]),
    (pa.float32(), [0.0, -0.0, 0.5, -7.0]),
    (pa.binary(), [b"", b"\x00", b"\x00\x00", b"\xff\xfe"]),
]
INPUTS = {"x": pa.float64(), "n": pa.int64(), "price": pa.decimal128(12, 2), "ratio": pa.float32()}
PERIODS = 30


class Case:
    """Features that share one offline table, and `PERIODS` periods of rows from `origin` on."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self._unit = rng.choice([1, SECOND, MINUTE, HOUR, DAY])
        self.period = self._unit * rng.choice([1, 2, 3, 4, 6])
        self._offset = self._sometimes(rng.randrange(self.period))
        self.origin = rng.choice([day(0), -PERIODS // 2 * self.period, -3000 * DAY]) + rng.randrange(self.period)
        self.end = self.origin + PERIODS * self.period
        self.now = self.end + rng.randrange(-4 * self.period, 12 * self.period)

        # The seed walks through the key types, so that a short run of seeds has them all.
        self._keys = {"k": KEYS[seed % len(KEYS)]} | ({"k2": rng.choice(KEYS)} if seed % 3 == 2 else {})
        self._non_finite = self._sometimes(0.1)
        self.types = {column: kind for column, (kind, _) in self._keys.items()} | INPUTS

        # What rows with a null key mean for the source's earliest time is left open, so the first row has a key.
        first = self._row(self.origin) | {column: pool[0] for column, (_, pool) in self._keys.items()}
        self.rows = [first, self._row(None), *self.rows_between(self.origin, self.end, rng.choice([30, 120]))]
        self.features = self._features()

    def _sometimes(self, value):
        return self.random.choice([0, value])

    def _features(self):
        rng = self.random
        delay, settling = (self._sometimes(rng.randrange(2 * self.period)) for _ in range(2))
        features = []
        for operator in rng.sample(list(OPERATORS), rng.choice([2, 3, 9])):
            length = self.period + self._sometimes(self._unit * rng.randint(1, 5 * self.period // self._unit))
            start = rng.choice([None, None, self.origin + rng.randrange(-3 * self.period, 10 * self.period)])
            window = Window(length, self.period, self._offset, delay, start)
            column = rng.choice(["x", *INPUTS])
            name = f"{column}_{operator.lower()}"
            features.append(Definition(name, operator, window, column, tuple(self._keys), settling))
        return features

    def _row(self, time):
        rng = self.random
        odd = rng.random() < self._non_finite
        row = {column: rng.choice(pool) for column, (_, pool) in self._keys.items()} | {
            "x": rng.choice([math.nan, math.inf, -math.inf]) if odd else rng.uniform(-100, 100),
            "n": rng.randint(-3, 3),  # Small, so that some sums cancel to a blank zero.
            "price": Decimal(rng.randint(-10_000, 10_000)).scaleb(-2),
            "ratio": rng.randint(-80, 80) / 8,
        }
        return {column: None if rng.random() < 0.08 else value for column, value in row.items()} | {"ts": time}

    def rows_between(self, start, end, count):
        """Rows in `[start, end)`, half of them on or beside an instant where a window can start or end."""
        rows = []
        for _ in range(count):
            time = self.random.randrange(start, end)
            edge = time - (time - self._offset) % self._unit + self.random.choice([-1, 0, 0, 1])
            rows.append(self._row(edge if start <= edge < end and self.random.random() < 0.5 else time))
        return rows

    def ranges(self):
        """One or two unaligned ranges that do not overlap, after the first row."""
        times = sorted(self.random.sample(range(self.origin + 1, self.end), self.random.choice([2, 4])))
        return list(zip(times[::2], times[1::2], strict=True))

    def corrected(self, ranges):
        """The rows after inserts, updates and deletes within `ranges`."""
        touched = [row["ts"] is not None and any(a <= row["ts"] < b for a, b in ranges) for row in self.rows]
        kept = [row for row, hit in zip(self.rows, touched, strict=True) if not hit or self.random.random() < 0.3]
        return kept + [row for start, end in ranges for row in self.rows_between(start, end, 8)]
