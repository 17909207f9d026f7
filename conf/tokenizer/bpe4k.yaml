# Byte-level BPE with fewer pieces, for a translator, which usually has little text in each language.
kind: bpe
vocabulary_size: 4000 # at most
min_frequency: 5 # rarer pairs are not merged, so a small text gets a small vocabulary
lowercase: false
