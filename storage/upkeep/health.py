"""What `doctor` asks of the store."""

from meshgate.storage.store import Store, damage_report


def problems(store: Store) -> list[str]:
    """Each says its cause and cure. It reads a local store whole, off the event loop."""
    if found := store.search(lambda _: store.backend.find_damage()):
        store.damage = found
    return [damage_report(store.damage)] if store.damage else []
