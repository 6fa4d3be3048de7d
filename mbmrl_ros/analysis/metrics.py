"""The values that a node published on its `metrics` topic."""

import numpy as np

from mbmrl_ros.analysis.series import Series, TextChanges
from mbmrl_ros.bags.streams import TEXT_METRIC_KEYS, MessageBatch, Stream


class Metrics:
    """A node's numeric metrics and its one text metric (faults or diagnosis), sorted by stamp.

    Attributes:
        stamps: (messages,) stamps in ns.
        texts: (messages,) values of the text metric.
        changes: The changes of the text metric.
    """

    def __init__(self, stream: Stream, required_keys: tuple[str, ...] = ()) -> None:
        """Moves the values out of `stream`. Messages that lack `required_keys` are skipped."""
        valid_batches = []
        for batch in stream.batches:
            if missing_keys := [key for key in required_keys if key not in batch.message.values]:
                stream.skip_messages(batch.indices, f"it lacks {', '.join(missing_keys)}")
            else:
                valid_batches.append(batch)
        stream.batches = valid_batches

        table = stream.read_rows(lambda message: np.empty((len(message.header.frame_id), 0)), 0)
        stamp_order = table.stamps.argsort(kind="stable")
        self.stamps = table.stamps[stamp_order]
        self.texts = np.full(len(self.stamps), "", object)
        self._columns: dict[str, np.ndarray] = {}
        for batch in sorted(stream.batches, key=lambda batch: batch.indices[0]):
            self._insert_batch(batch, np.searchsorted(table.arrival_indices, batch.indices))
        if (self.stamps != table.stamps).any():
            self.texts = self.texts[stamp_order]
            self._columns = {key: values[stamp_order] for key, values in self._columns.items()}
        is_changed = self.texts != np.append("", self.texts)[:-1]
        self.changes: TextChanges = list(
            zip(self.stamps[is_changed].tolist(), self.texts[is_changed], strict=True)
        )

    def get_column(self, key: str) -> np.ndarray:
        """Returns the (messages,) values of `key`, with NaN for messages that lack it."""
        return self._columns[key] if key in self._columns else np.full(len(self.stamps), np.nan)

    def get_series(self) -> dict[str, Series]:
        """Returns each numeric metric as a series of (messages, 1) values, by key."""
        return {key: Series(self.stamps, values[:, None]) for key, values in self._columns.items()}

    def _insert_batch(self, batch: MessageBatch, rows: np.ndarray) -> None:
        values = batch.message.values
        for key in list(values):
            if key not in (*TEXT_METRIC_KEYS, *self._columns):
                self._columns[key] = self.get_column(key)
            column = self.texts if key in TEXT_METRIC_KEYS else self._columns[key]
            column[rows] = values.pop(key)
