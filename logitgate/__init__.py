"""Deploy small open decision models to SageMaker from one checksum-pinned manifest."""

from logitgate import _compat

_compat.install()
