from .batches import Destination
from .logs import Log
from .readings import clipped
from .streams import UNNAMED, Flush, Follower
from .tables import Listing, keep_in_step, printable, push_table, query_name

__all__ = [
    "UNNAMED",
    "Destination",
    "Flush",
    "Follower",
    "Listing",
    "Log",
    "clipped",
    "keep_in_step",
    "printable",
    "push_table",
    "query_name",
]
