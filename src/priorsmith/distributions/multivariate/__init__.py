"""Named priors on vectors and matrices."""

from .base import MatrixFamily as MatrixFamily
from .base import MultivariateFamily as MultivariateFamily
from .base import VectorFamily as VectorFamily
from .dirichlet import Dirichlet as Dirichlet
from .dirichlet import Multinomial as Multinomial
from .lkj import LKJ as LKJ
from .lkj import LKJCholesky as LKJCholesky
from .lkj import LKJCovariance as LKJCovariance
from .normal import MultivariateNormal as MultivariateNormal
from .normal import Wishart as Wishart

#: Every named family in several variables, by class name.
MULTIVARIATE_FAMILIES: dict[str, type[MultivariateFamily]] = {
    family.__name__: family
    for family in (Dirichlet, Multinomial, MultivariateNormal, Wishart, LKJ, LKJCholesky, LKJCovariance)
}
