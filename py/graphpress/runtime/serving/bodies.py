"""Reads a request's body, up to a limit."""

import zlib

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

MEGABYTE = 1_000_000
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


async def read_body(request: Request, max_bytes: int) -> bytes:
    """The limit holds both before and after it is decompressed."""
    too_large = HTTPException(
        413,
        f"the body is over {max_bytes / MEGABYTE:g} MB: "
        "send a smaller batch, or start the server with a larger --max_body_mb",
    )
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise HTTPException(415, f"the encoding {encoding!r:.40} is unknown: use gzip, or none")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    pieces, size = [], 0
    try:
        async for piece in request.stream():
            if (size := size + len(piece)) > max_bytes:
                raise too_large
            pieces.append(piece)
    except ClientDisconnect:
        raise HTTPException(400, "the body ends early") from None
    body = b"".join(pieces)
    if encoding != "identity":
        try:
            body = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, max_bytes + 1)
        except zlib.error as error:
            raise HTTPException(400, f"the body is not {encoding}: {error}") from None
    if len(body) > max_bytes:
        raise too_large
    return body
