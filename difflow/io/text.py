"""Text as editors and spreadsheets save it."""

import codecs


def decode(content: bytes) -> str:
    """UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    head = content[:200]
    if head and head.count(0) > 0.4 * len(head):
        return content.decode("utf-16-le" if head[0] else "utf-16-be", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")
