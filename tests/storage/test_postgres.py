"""What is particular to PostgreSQL."""

import pytest

from meshgate.storage.rows import IdempotencyKey


@pytest.fixture(scope="module")
def new_storage(postgres):
    return postgres.new_database


def test_a_lookup_that_was_prepared_on_a_small_table_uses_its_index(reopen):
    store, keys = reopen(), [f"key{number}" for number in range(8)]
    store.write(lambda tx: [tx.put(IdempotencyKey(key, "task", 0, 0)) for key in keys])
    store.backend.writer.execute("ANALYZE repeat")

    def scans():
        counted = "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'repeat'"
        return store.backend.writer.execute(counted).fetchone()[0]

    def look_up(tx):
        before = scans()
        for _ in range(20):
            tx.prefetch(IdempotencyKey, keys)
        return scans() - before

    assert store.write(look_up) == 0


def test_a_write_that_changes_nothing_keeps_the_prepared_statements(reopen):
    store = reopen()
    for _ in range(20):
        store.write(lambda tx: tx.get(IdempotencyKey, "missing"))
    assert store.backend.writer.execute("SELECT count(*) FROM pg_prepared_statements").fetchone()[0]
