"""Supervised contrastive losses on node embeddings."""

from .contrastive import ClusterSCLLoss, SupConLoss

__all__ = ["ClusterSCLLoss", "SupConLoss"]
