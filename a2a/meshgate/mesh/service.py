"""The mesh on one hub: its rules and its sockets."""

from meshgate.errors import MessageRejected
from meshgate.mesh import mailboxes
from meshgate.mesh.draft import Draft, compose
from meshgate.mesh.exchange import Exchange, opened
from meshgate.mesh.switchboard import Switchboard
from meshgate.settings import Settings
from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.rows import Mail, Presence
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh
from meshgate.wire.text import new_id, now_us


class Mesh:
    """The mesh, as the rest of the hub uses it."""

    def __init__(self, store: Store, cluster: Cluster, settings: Settings) -> None:
        self.store = store
        self.cluster = cluster
        self.exchange = Exchange(settings.mailbox_ttl_ms)
        self.switchboard = Switchboard(store)

    def post(self, post: mesh.Post, credential: str = "", traceparent: str = "") -> mesh.Posted:
        """Sends for someone who has no socket."""
        mesh.check_name("member name", post.sender, MessageRejected)
        send = compose(post.to, post.text, [], post.reply_to)
        send.attachments, send.queue, send.skill = post.attachments, post.queue, post.skill
        send.message_id = send.message_id if post.message_id is None else post.message_id
        send.traceparent = traceparent
        draft = Draft(post.project, post.sender, send)

        def write(tx: Tx) -> mesh.Posted:
            self.exchange.check_free(tx, post.project, post.sender, credential)
            sender = Presence(post.project, post.sender, new_id(), credential=credential)
            posted = self.post_as(tx, sender, draft)
            mailboxes.remember(tx, post.project, post.sender)
            return posted

        return self.store.write(write, [draft.need])

    def post_as(self, tx: Tx, sender: Presence, draft: Draft) -> mesh.Posted:
        message, recipients = self.exchange.post(tx, sender, draft)
        return mesh.Posted(opened(message), recipients)

    def expire_mail(self) -> None:
        while self.cluster.leads and self.store.read(
            lambda db: db.find(Mail, expires__lt=now_us(), order="expires", limit=1)
        ):
            self.store.write(self.exchange.outcomes.expire_mail)
