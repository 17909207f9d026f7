# Byte-level BPE: any text in any script, with no unknown token.
kind: bpe
vocabulary_size: 8000 # at most
min_frequency: 20 # rarer pairs are not merged, so a small text gets a small vocabulary
lowercase: false
