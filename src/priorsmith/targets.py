"""The export targets. Each has a module of the same name in `export/targets/`."""

from typing import NamedTuple


class ExportTarget(NamedTuple):
    """A target's display name, and the name of the file that holds a whole model's source."""

    title: str
    filename: str
    #: The target whose built-in distributions it uses, if not its own.
    backend: str = ""


TARGETS = {
    "stan": ExportTarget("Stan", "priors.stan"),
    "pymc": ExportTarget("PyMC", "priors_pymc.py"),
    "numpyro": ExportTarget("NumPyro", "priors_numpyro.py"),
    "scipy": ExportTarget("SciPy", "priors_scipy.py"),
    "brms": ExportTarget("brms", "priors_brms.R", "stan"),
    "bambi": ExportTarget("Bambi", "priors_bambi.py", "pymc"),
    "jags": ExportTarget("JAGS", "priors.jags"),
}
