# @package _global_
# Captions of pictures, from German to English (Elliott et al. 2016; for non-commercial use).
suits: [seq2seq, lm]

data:
  preset:
    hub: bentrevett/multi30k
    languages: [de, en]
