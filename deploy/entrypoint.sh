# Numba reads a cache only from a directory that it can write to, and the image's own files may be read-only.
mkdir -p "$NUMBA_CACHE_DIR" && cp -R /opt/allotd/kernels/. "$NUMBA_CACHE_DIR"
exec allotd "$@"
