"""Region proposals: selective search, the store, other tools' files, and recall."""

from .generate import ensure_store
from .search import selective_search
from .store import ProposalStore

__all__ = ['ProposalStore', 'ensure_store', 'selective_search']
