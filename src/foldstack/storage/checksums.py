"""The checksum in each artifact. It detects corruption and identifies foldstack's files."""

import hashlib

CHECKSUM_PREFIX = b"sha256:"
CHECKSUM_LENGTH = 64
CHECKSUM_PLACEHOLDER = CHECKSUM_PREFIX + b"0" * CHECKSUM_LENGTH


def insert_checksum(file_name: str, content: bytes) -> bytes:
    """Return `content` with the checksum written into its last `CHECKSUM_PLACEHOLDER`."""
    offset = content.rindex(CHECKSUM_PLACEHOLDER) + len(CHECKSUM_PREFIX)
    checksum = _compute_checksum(file_name, content, offset)
    return content[:offset] + checksum + content[offset + CHECKSUM_LENGTH :]


def has_valid_checksum(file_name: str, content: bytes) -> bool:
    """Return whether `insert_checksum` returned `content` for a file with this name."""
    offset = content.rfind(CHECKSUM_PREFIX) + len(CHECKSUM_PREFIX)
    stored_checksum = content[offset : offset + CHECKSUM_LENGTH]
    return stored_checksum == _compute_checksum(file_name, content, offset)


def _compute_checksum(file_name: str, content: bytes, offset: int) -> bytes:
    """Hash the file's name and every byte except those of the checksum at `offset`."""
    hasher = hashlib.sha256(file_name.encode())
    view = memoryview(content)
    hasher.update(view[:offset])
    hasher.update(view[offset + CHECKSUM_LENGTH :])
    return hasher.hexdigest().encode()
