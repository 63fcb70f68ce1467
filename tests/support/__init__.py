"""What the tests share. Heavy libraries are imported inside the functions that need them."""

from .launch import ROOT, Result, environment, read_metrics, riata, run
from .models import make_tiny_gpt2, make_tokenizer, sample_lines

__all__ = [
    "ROOT",
    "Result",
    "environment",
    "make_tiny_gpt2",
    "make_tokenizer",
    "read_metrics",
    "riata",
    "run",
    "sample_lines",
]
