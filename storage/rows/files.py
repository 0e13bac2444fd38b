"""Files that travel by reference. Their bytes are rows too, so every store and backup has them."""

from meshgate.storage.tables import Row, table

CHUNK_BYTES = 512 << 10
FILE_ID_PREFIX = "file_id_prefix"  # the Setting that tells this store's files from another hub's


@table("file", "id", indexes=["expires"])
class StoredFile(Row, frozen=True):
    """An upload. It can be read only while it is `whole`."""

    id: str
    owner: str
    name: str
    media_type: str
    created: int
    expires: int  # 0 while a task has it
    size: int = 0
    whole: bool = False


@table("file_chunk", "file number")
class FileChunk(Row, frozen=True):
    """`CHUNK_BYTES` of a file, or the rest of it. They are numbered from 0."""

    file: str
    number: int
    data: bytes


@table("file_link", "task file reader", indexes=["file reader"])
class FileLink(Row, frozen=True):
    """The right to read a file, which someone has for as long as the task that carried it is stored."""

    task: str
    file: str
    reader: str


@table("file_usage", "owner")
class FileUsage(Row, frozen=True):
    """What an owner's files take of its quota."""

    owner: str
    size: int
