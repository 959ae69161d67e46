"""Rounded shares are rescaled, and shares whose digits cannot explain their sum are rejected."""

import numpy as np
import pytest

import priorsmith as ps

SHARE_READERS = {
    "Mixture": lambda shares: ps.Mixture([ps.Normal(i, 1) for i in range(len(shares))], shares).weights,
    "Categorical": lambda shares: ps.Categorical(shares).p,
    "Multinomial": lambda shares: ps.Multinomial(10, shares).p,
}


@pytest.mark.parametrize("name", SHARE_READERS)
@pytest.mark.parametrize(
    "shares",
    [
        [0.4172, 0.3518, 0.2309],
        [0.33, 0.33, 0.33],
        [0.17, 0.17, 0.67],
        [0.143] * 7,
        [0.95, 0.047, 0.0021, 0],
        np.array([41.72, 35.18, 23.09]) / 100,
        np.float32([0.33, 0.33, 0.33]),
    ],
)
def test_rounded_shares_are_rescaled(name, shares):
    expected = np.array(shares, dtype=float)
    assert SHARE_READERS[name](shares) == pytest.approx(expected / expected.sum(), rel=1e-14)


@pytest.mark.parametrize("name", SHARE_READERS)
@pytest.mark.parametrize(
    "shares",
    [[0.55, 0.25], [0.3, 0.3, 0.3], [0.4172, 0.3518, 0.2299], [0.17] * 6, [0.5, 0.485], [0.333, 0.662, 0]],
)
def test_other_sums_are_rejected(name, shares):
    with pytest.raises(ps.InputError, match="add up to 1"):
        SHARE_READERS[name](shares)
