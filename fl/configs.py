"""The public configs, which load without SciPy or TensorFlow."""

from filmfed.spec.configs.federated import AuditConfig, FederatedConfig, FederatedSweepConfig

__all__ = ["AuditConfig", "FederatedConfig", "FederatedSweepConfig"]
