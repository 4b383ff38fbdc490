"""Which labels a scene holds, and how many of each."""

import numpy as np

from whatwhere.errors import WhatwhereError
from whatwhere.models.layouts.dice import Dice, Floats, Ints
from whatwhere.models.layouts.tables import LayoutTables

_OFFERS = 24  # Sets of labels, of which the one nearest to the wanted total is taken.
_STRANGER = 1e-3  # The chance of a label in a theme that never has it.
_FEW = 5  # A label with fewer objects, among far commoner ones, may be a slip, and is never drawn well.


def check_balance(balance: float) -> None:
    if not 0 <= balance <= 1:
        raise WhatwhereError(f"balance runs from 0 (labels as common as in the data) to 1 (about even), not {balance}.")


class Contents:
    def __init__(self, tables: LayoutTables, labels: int) -> None:
        seen, kinds, themes = list(tables.kinds), tables.kinds.values(), tables.themes
        self.shares, self._most, rest = np.zeros((3, labels))
        self.shares[seen], self._most[seen], rest[seen] = np.transpose([(k.objects, k.most, k.rest) for k in kinds])
        self._strays = self.shares < min(_FEW, np.median(self.shares[seen]) / 10)
        self.shares /= self.shares.sum()
        self._themes = np.zeros((len(themes), 3, labels))
        """The chance to appear, and the mean and the deviation of the log of the count."""
        self._themes[:, 0] = np.outer([theme.rest for theme in themes], rest).clip(max=1)
        self._themes[:, 1:, seen] = np.transpose([kind.repeats for kind in kinds])
        self.most = max(max(theme.totals) for theme in themes)
        """Objects in one image."""
        self._totals = np.zeros((len(themes), self.most + 1))
        for number, theme in enumerate(themes):
            self._totals[number, list(theme.totals)] = list(theme.totals.values())
            for label, row in theme.labels.items():
                self._themes[number, :, label] = row

    def draw(self, dice: Dice, present: Ints, others: int, least: int, balance: float) -> Ints:
        """At least `least` labels, in a random order, to add to those `present` and to `others` of no known label."""
        held = np.bincount(present, minlength=len(self.shares))
        fit = np.log(self._themes[:, 0, held > 0] + _STRANGER).sum(1)
        odds = self._totals[:, len(present) + others + least :] * np.exp(fit - fit.max())[:, None]
        if odds.any():
            theme, extra = divmod(dice.pick(odds.ravel()), odds.shape[1])
        else:
            theme, extra = int(fit.argmax()), 0
        labels = self._from_theme(dice, self._themes[theme], held, least + extra)
        return self._balanced(dice, labels, balance) if balance else labels

    def _from_theme(self, dice: Dice, theme: Floats, held: Ints, total: int) -> Ints:
        chance, mean, deviation = theme
        offer, label = np.nonzero(dice.uniform(_OFFERS, len(chance)) < chance)
        counts = np.exp(mean[label] + deviation[label] * dice.normal(len(label))).round().clip(1, self._most[label])
        counts = (counts - held[label]).clip(min=0).astype(np.int64)
        best = offer == np.abs(np.bincount(offer, counts, _OFFERS) - total).argmin()
        labels = np.repeat(label[best], counts[best])
        labels = labels[dice.uniform(len(labels)).argsort(kind="stable")][:total]
        usual = chance * np.exp(mean) + _STRANGER * self.shares
        while len(labels) < total:
            spare = held + np.bincount(labels, minlength=len(held)) < self._most
            labels = np.append(labels, dice.pick(usual * spare if spare.any() else usual))
        return labels

    def _balanced(self, dice: Dice, labels: Ints, balance: float) -> Ints:
        """Exchange as few labels as it takes for their shares to follow the data's to the power 1 - `balance`."""
        goal = self.shares ** (1 - balance) * (self.shares > 0)
        goal *= self.shares[~self._strays].sum() / goal[~self._strays].sum()
        goal[self._strays] = self.shares[self._strays]
        kept = dice.uniform(len(labels)) * self.shares[labels] <= goal[labels]
        return np.where(kept, labels, dice.picks((goal - self.shares).clip(min=0), len(labels)))
