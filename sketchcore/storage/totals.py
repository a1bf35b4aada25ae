"""Keeping a collection's sums in step with its ledger, while other processes change both."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sketchcore.errors import TaskError
from sketchcore.sketching import Sketch
from sketchcore.storage.admission import require_enough_rows
from sketchcore.storage.cache import SketchCache
from sketchcore.storage.entries import Change, Selection
from sketchcore.storage.errors import DamageError
from sketchcore.storage.holdings import Holdings
from sketchcore.storage.ledger import Ledger
from sketchcore.storage.shelf import Shelf
from sketchcore.storage.timeline import name_of, rollups

Result = TypeVar("Result")
ROLL_UP_EVERY = 64


class Totals:
    def __init__(
        self, folder: str, ledger: Ledger[Holdings, Change], shelf: Shelf, cache: SketchCache
    ) -> None:
        self._folder, self._ledger, self._shelf, self._cache = folder, ledger, shelf, cache
        self._last_removal = ""
        self._rolled_up_at = self._pruned_at = 0

    def select(self, selection: Selection, decoding: bool) -> Sketch:
        with self._ledger.current() as holdings:
            runs, policy, seen = holdings.cover(selection), holdings.policy, self._note(holdings)
        members = [member for run in runs for member in run]
        if not any(held.count for _, held in members):
            raise TaskError(
                "The collection has no rows in this selection. Add some, or widen the selection."
            )
        key = json.dumps([name_of(members), sorted(selection.groups or ())])
        total = self._cache.get(self._folder, key)
        if total is None:
            with self._building(seen) as built:
                total = self._shelf.total(runs, built)
            total = total.select(selection.groups) if selection.groups else total
        require_enough_rows(total.smallest_part, policy, "This selection")
        return self._cache.keep(self._folder, key, total, decoding=decoding)

    def roll_up(self, always: bool) -> None:
        """Store the roll-ups that are due, and delete those that they supersede."""
        with self._ledger.current() as holdings:
            seen = self._note(holdings)
            if not always and holdings.additions - self._rolled_up_at < ROLL_UP_EVERY:
                return
            runs, additions = holdings.covers(), holdings.additions
        with self._building(seen) as built:
            self._shelf.build(rollups(runs) if always else runs, built)
        self._rolled_up_at = additions
        # Pruning walks every tree, so a larger collection does it less often.
        if always or additions - self._pruned_at >= sum(map(len, runs)) // 16:
            self._prune(set(self._shelf.stored_rollups()) - set(built))
            self._pruned_at = additions

    def sweep(self) -> None:
        """Erase every sum that the ledger no longer holds."""
        # Listing comes first: whatever it finds is then judged by a state at least as new.
        found = self._shelf.stored_blobs()
        with self._ledger.current() as holdings:
            self._note(holdings)
            live, retracted = self.live_blobs(), {held.blob for held in holdings.retracted()}
        self._shelf.sweep(found, live, retracted)
        self._prune(self._shelf.stored_rollups())

    def retrying(self, action: Callable[[], Result]) -> Result:
        """Run `action` again if a file that it missed may just have been retracted."""
        while True:
            before = self._last_removal
            try:
                return action()
            except DamageError:
                if self._latest_removal() == before:
                    raise

    def live_blobs(self) -> set[str]:
        with self._ledger.current() as holdings:
            return {held.blob for held in holdings.live.values()}

    @contextmanager
    def _building(self, seen: str) -> Iterator[list[str]]:
        """Take back new roll-ups if a retraction, and its sweep, overtook their making."""
        built: list[str] = []
        try:
            yield built
        finally:
            if built and self._latest_removal() != seen:
                self._prune(built)

    def _prune(self, names: Iterable[str]) -> None:
        with self._ledger.current() as holdings:
            runs = holdings.covers()
        self._shelf.prune(names, runs)

    def _note(self, holdings: Holdings) -> str:
        """Drop sums from memory too, once any process has removed a contribution."""
        if holdings.last_removal != self._last_removal:
            self._last_removal = holdings.last_removal
            self._cache.forget(self._folder)
        return self._last_removal

    def _latest_removal(self) -> str:
        with self._ledger.current() as holdings:
            return self._note(holdings)
