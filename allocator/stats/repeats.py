"""Errors by user, where one user is enrolled many times.

A design effect is the variance with each user as one draw, over that with each enrolment as one. Effects are
still measured inside epochs, and their variance is multiplied by it. With one epoch that is the usual
cluster-robust variance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from allocator.stats.arrays import Floats, Ints, ratio


class Products(NamedTuple):
    """Sums of products of one side's total and denominator with another's. Arrays are [..., variant]."""

    per_x_per: Floats
    total_x_per: Floats
    per_x_total: Floats
    total_x_total: Floats


class DesignEffect(NamedTuple):
    factor: Floats  # at least 1: below it, a few users would pass for precision
    freedom: Floats  # with which the part beyond 1 is known


@dataclass(frozen=True)
class Repeats:
    """The variance of each variant's mean. Arrays are [..., variant]."""

    users: Floats
    by_enrolment: Floats
    by_user: Floats
    with_control: Floats  # the covariance that comes of users who had both

    @classmethod
    def of(
        cls,
        users: Floats,
        total: Floats,
        per: Floats,
        by_enrolment: Products,
        by_user: Products,
        both: Products,
    ) -> "Repeats":
        mean = ratio(total, per)

        def covariance(products: Products, other: slice) -> Floats:
            residuals = (
                products.total_x_total
                - mean[..., other] * products.total_x_per
                - mean * products.per_x_total
                + mean * mean[..., other] * products.per_x_per
            )
            return np.nan_to_num(ratio(residuals, per * per[..., other]))

        own, control = slice(None), slice(1)
        return cls(users, covariance(by_enrolment, own), covariance(by_user, own), covariance(both, control))

    def beside(self, other: "Repeats") -> "Repeats":
        """Two groups that share no user."""
        joined = (
            np.append(one, two, axis=-1)
            for one, two in zip(vars(self).values(), vars(other).values(), strict=True)
        )
        users, by_enrolment, by_user, with_control = joined
        return Repeats(users, by_enrolment, by_user, np.zeros_like(with_control))

    def of_means(self) -> DesignEffect:
        return _design_effect(ratio(self.by_user, self.by_enrolment), self.users)

    def of_pairs(self, a: Ints, b: Ints) -> DesignEffect:
        """Two treatments take the larger of their design effects against the control."""
        by_user = self.by_user + self.by_user[..., :1] - 2 * self.with_control
        factors = ratio(by_user, self.by_enrolment + self.by_enrolment[..., :1])
        factors[..., 0] = 1.0
        users = np.minimum(self.users[..., a], self.users[..., b])
        return _design_effect(np.fmax(factors[..., a], factors[..., b]), users)


def _design_effect(factor: Floats, users: Floats) -> DesignEffect:
    factor = np.fmax(factor, 1.0)
    with np.errstate(divide="ignore"):
        return DesignEffect(factor, np.maximum(users - 1, 1) * (factor / (factor - 1)) ** 2)


def joint_freedom(one: Floats, other: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.maximum(1 / (1 / one + 1 / other), 1.0)
