"""Names for content."""

import hashlib
from pathlib import Path


def digest(content: bytes) -> int:
    """A 64-bit name for an image or a feature vector."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def fingerprint(*parts: str | bytes) -> str:
    """A short name that changes whenever one of the parts does."""
    whole = hashlib.sha256()
    for part in parts:
        content = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        whole.update(hashlib.sha256(content).digest())
    return whole.hexdigest()[:16]


def checksum(file: Path) -> str:
    with file.open("rb") as content:
        return f"sha256:{hashlib.file_digest(content, 'sha256').hexdigest()}"
