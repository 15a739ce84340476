"""The disk cache of compiled kernels."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching


class _ReadOnlyLocator(caching._CacheLocator):
    """Accepts an unwritable directory that holds the kernel, such as one that root filled in an image build."""

    def __init__(self, function: Any, source_path: str) -> None:
        super().__init__(function, source_path)
        self._function = function

    def ensure_cache_path(self) -> None:
        try:
            super().ensure_cache_path()
        except OSError:
            name = self._function.__qualname__.replace("<", "").replace(">", "")
            if not any(Path(self.get_cache_path()).glob(f"*.{name}-*.nbi")):
                raise


class _UserProvidedLocator(_ReadOnlyLocator, caching.UserProvidedCacheLocator):
    pass


class _InTreeLocator(_ReadOnlyLocator, caching.InTreeCacheLocator):
    pass


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = (_UserProvidedLocator, _InTreeLocator, caching.UserWideCacheLocator, caching.ZipCacheLocator)


class KernelCache(caching.FunctionCache):
    """Numba's disk cache, in which a corrupt file is a cache miss and a failed write is ignored."""

    _impl_class = _CacheImplementation

    def has_index(self) -> bool:
        """Whether the kernel was cached for any signature."""
        return os.path.exists(self._cache_file._index_path)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # Unpickling a corrupt file can raise any exception.
            self._delete_files()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:
            # The index is written first, and may now name a data file of another signature.
            self._delete_files()

    def _delete_files(self) -> None:
        with suppress(OSError):
            for path in Path(self.cache_path).glob(f"{self._impl.filename_base}.*"):
                path.unlink(missing_ok=True)
