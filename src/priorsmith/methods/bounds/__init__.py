"""The infimum and supremum of a statistic over all distributions that meet some beliefs."""
