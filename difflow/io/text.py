"""Text as editors and spreadsheets save it."""

import re

from difflow.base.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1250")


def decode(content: bytes, encoding: str | None = None) -> str:
    import chardet

    # Numbers say nothing of the language, and would outweigh a table's few words.
    words = re.sub(rb"[-+\d.,;:\s]+", b" ", content[: 2**18])
    try:
        name = encoding or chardet.detect(words, include_encodings=_ENCODINGS)["encoding"]
        return content.decode(name or "utf-8", "strict" if encoding else "replace").removeprefix("\ufeff")
    except (LookupError, TypeError, UnicodeError) as error:
        raise InputError(f'it cannot be read with encoding={encoding!r} ({error}). Try another, as "cp1250".') from None
