from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="pyg_ext",
    version="0.1.0",
    description="Fast, padding-free Graphormer, HetGT and ClusterSCL for PyTorch Geometric",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["pyg_ext", "pyg_ext.*"]),
    package_data={"pyg_ext": ["py.typed"]},
    install_requires=[
        "torch>=2.6,<3",
        "torch_geometric>=2.6",
        "numba>=0.61",
        "numpy>=2",
        "scipy",
        "pymetis",
        "safetensors",
    ],
    extras_require={
        "train": [
            "click>=8.2",
            "conllu",
            "filelock",
            "lightning>=2.5",
            "matplotlib",
            "ogb>=1.3.6",
            "penman",
            "rdkit",
            "sacrebleu",
            "scikit-learn",
            "sentencepiece",
            "tqdm",
        ],
        "scatter": ["torch_scatter"],
        "dev": ["hypothesis", "mypy", "networkx", "pytest", "pytest-benchmark", "pytest-xdist", "ruff"],
        # transformers compiles its Graphormer preprocessing with Cython on first import, in a dialect that 3.1 dropped.
        "bench": ["cython<3.1", "pytorch-metric-learning", "setuptools", "transformers==4.57.6"],
    },
    entry_points={"console_scripts": ["pyg-ext = pyg_ext.cli:main"]},
)
