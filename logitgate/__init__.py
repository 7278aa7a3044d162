"""Deploy small open decision models to SageMaker from one checksum-pinned manifest."""
