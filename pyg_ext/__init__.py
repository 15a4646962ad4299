"""Graphormer, HetGT and ClusterSCL for PyTorch Geometric."""
