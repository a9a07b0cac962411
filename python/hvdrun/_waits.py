"""The time that this rank waits for its peers, for the stragglers, the profile and the balancer."""

from time import monotonic_ns

from ._marks import hook

# A shorter one is mostly the call itself, and telling the hook would add to it.
SHORTEST_NS = 50_000

total_ns = 0
# A balancer needs them all, so they are not left to a GPU's streams.
are_measured = False


def note(began: int) -> None:
    """A wait since that monotonic_ns() has ended."""
    global total_ns
    length = monotonic_ns() - began
    if length >= SHORTEST_NS:
        total_ns += length
        if marks := hook():
            marks.waited(length)
