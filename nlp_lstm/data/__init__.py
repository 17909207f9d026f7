"""Sources, tokenizers and batching."""
