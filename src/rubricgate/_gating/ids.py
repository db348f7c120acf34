"""Where the store's tests find `id_for_key`."""

from .call import id_for_key

__all__ = ["id_for_key"]
